"""Private preferences to a verdict. To run it once, from the workspace: python -m flows.preferences"""

import sys
from pathlib import Path

# Run as a script, this file would not find tasks/.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

# tasks/ comes first: it turns telemetry off before Prefect loads.
from tasks import preferences as tasks
from tasks.common import record_in_dvc

# isort: split
from prefect import flow


@flow(name="preferences", persist_result=False)
def preferences(workspace: str = ".") -> None:
    """Run every stage of a preferences workspace, and record the results in DVC.

    Settings come from the workspace's params.yaml. No parameter can approve spending.
    """
    try:
        snapshot = tasks.ingest(workspace)
        features = tasks.embed(workspace, wait_for=[snapshot])

        # The budget is spent here, once. Later runs replay what the vault stored.
        pca = tasks.pca(workspace, wait_for=[features])
        clusters = tasks.cluster(workspace, wait_for=[features, pca])
        rewards = tasks.reward(workspace, wait_for=[features, pca, clusters])
        prompt_vectors = tasks.embed_prompts(workspace, wait_for=[snapshot])
        topics = tasks.topics(workspace, wait_for=[prompt_vectors, pca])

        prompts = tasks.prompts(workspace, wait_for=[topics])
        candidates = tasks.candidates(workspace, wait_for=[prompts])
        pairs = tasks.pairs(workspace, wait_for=[pca, rewards, candidates])
        model = tasks.align(workspace, wait_for=[pca, rewards, candidates, pairs])

        # Baselines, which do nothing unless params.yaml turns them on.
        finetuned = tasks.finetune(workspace, wait_for=[snapshot])
        control = tasks.control(workspace, wait_for=[candidates])

        verdicts = tasks.judge(workspace, wait_for=[prompts, model, control, finetuned])
        tasks.report(
            workspace,
            wait_for=[
                pca,
                clusters,
                rewards,
                topics,
                finetuned,
                candidates,
                pairs,
                model,
                control,
                verdicts,
            ],
        )
    finally:
        record_in_dvc(workspace)


if __name__ == "__main__":
    preferences(*sys.argv[1:2])
