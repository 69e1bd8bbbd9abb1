"""The `report` stage of the `full` recipe under a budget."""

from pathlib import Path

from transformers import AutoTokenizer

from hushtune.base.arrays import Arrays
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.federate.public_report import ReportedModels, write_public_report
from hushtune.pipelines.federate.recipes.full.models import FullModel
from hushtune.pipelines.federate.recipes.full.network import Network
from hushtune.pipelines.federate.settings import Settings, list_labels


def write_report(job: PublicJob[Settings]) -> None:
    """Run the `report` stage: save each site's released weights as a Transformers model, and score it."""
    write_public_report(job, "model.name", _build_models)


def _build_models(
    job: PublicJob[Settings], site: str, folder: Path, arrays: Arrays, notice: str
) -> ReportedModels:
    """Return a site's model: the pretrained BERT in `folder`, with the site's released weights."""
    settings = job.settings
    task, labels = settings.sites[site]["task"], list_labels(settings.sites[site])
    network = Network(folder, settings.public_seed, task, len(labels))
    network.load_parts(arrays)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return ReportedModels(FullModel.from_network(network, tokenizer, task, labels, settings.model, notice))
