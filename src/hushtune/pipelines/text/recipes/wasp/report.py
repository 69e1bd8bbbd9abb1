"""The `report` stage of the `wasp` recipe. It reads the release, the texts and the public test."""

from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.text import output, report
from hushtune.pipelines.text.inputs import read_test_texts
from hushtune.pipelines.text.recipes.wasp.history import collect_pool, decode_rounds, find_latest_tally
from hushtune.pipelines.text.recipes.wasp.selection import select_examples
from hushtune.pipelines.text.settings import Settings
from hushtune.pipelines.text.steering import compute_generator_weights

_NO_SIGNAL = {"noise_sigma": None, "signal_to_noise": 0.0, "votes_are_clear": False}


def write_report(job: PublicJob[Settings]) -> None:
    """Run the `report` stage: measure the last votes' signal and the texts' quality, and save the report."""
    settings = job.settings
    rounds = decode_rounds(output.read_release(job))
    pool = collect_pool(rounds)
    tally = find_latest_tally(rounds)
    texts = output.read_saved_texts(job)
    test = read_test_texts(settings, job.root)

    last_weights = compute_generator_weights(settings, pool, tally).tolist()
    metrics = report.build_overview(settings, "wasp", texts, last_weights)
    metrics |= report.measure_signal(tally.votes[0], tally.sigma) if tally else _NO_SIGNAL
    metrics |= {"rounds": len(rounds), **report.summarize_traffic([each.facts for each in rounds])}
    if test:
        metrics |= report.compare_with_test(settings, output.load_release_embedder(job), texts, test)
    labels = [
        report.describe_label(
            settings, name, texts, select_examples(name, pool, tally, report.EXAMPLES_SHOWN)
        )
        for name in settings.labels
    ]
    report.save_report(job, metrics, [each.weights for each in rounds], labels)
