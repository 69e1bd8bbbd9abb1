"""The stages of the preferences pipeline. `hushtune upgrade` generates this file."""

from tasks.common import stage_task

ingest = stage_task("ingest", "Private: snapshot the file into the vault.")
embed = stage_task(
    "embed",
    "Private (tuned): compute each pair's features, in the vault. Private (paper): embed each reply with its"
    " prompt, in the vault.",
)
pca = stage_task(
    "pca",
    "Release (tuned): a count of raters, and directions in which tastes differ (with few raters, a reward "
    "gradient). With other settings, release (tuned): a noisy count of the units. Release (paper): the main "
    "directions of chosen minus rejected, by DP-PCA.",
)
cluster = stage_task(
    "cluster",
    "Release (tuned): clusters of raters, and their sizes (with few raters, a reward gradient). With other "
    "settings, release (tuned): one cluster of all the units, at no cost. Release (paper): clusters of pairs"
    " by DP-KMeans, and their noisy sizes.",
)
reward = stage_task(
    "reward",
    "Release (tuned): a reward for each cluster by noisy gradient descent, and its noisy agreement. Release "
    "(paper): a reward for each cluster, by DP-SGD.",
)
embed_prompts = stage_task("embed_prompts", "Private, if on: embed each prompt, in the vault.")
topics = stage_task("topics", "Release, if on: what the prompts are about, as their mean embedding.")
finetune = stage_task("finetune", "Release, if on: DPO on the private pairs, by DP-SGD.")
prompts = stage_task("prompts", "Public, if on: prompts for the domain, written or picked.")
candidates = stage_task("candidates", "Public: several replies to each public prompt.")
pairs = stage_task("pairs", "Public: each prompt's best candidate against its worst, by the released reward.")
align = stage_task("align", "Public: rounds of DPO, after SFT if another model wrote the candidates.")
control = stage_task("control", "Public, if on: the same tuning with random labels.")
judge = stage_task("judge", "Public: each model's replies to held-out prompts, and any judge's verdicts.")
report = stage_task("report", "Public: metrics, the privacy statement and the report.")
