"""The stages of the text pipeline. `hushtune upgrade` generates this file."""

from tasks.common import stage_task

ingest = stage_task("ingest", "Private: snapshot the texts into the vault, or each site's at that site.")
embed = stage_task("embed", "Private, if on: embed the texts, unless each site does that itself.")
votes = stage_task(
    "votes",
    "Release (centroids): add noise to each label's sum of embeddings and to its count. Release (wasp): "
    "write batches of texts, on which the private texts cast noisy votes.",
)
texts = stage_task(
    "texts",
    "Public (centroids): write texts toward each label's noisy centroid, and select among them. Public "
    "(wasp): write a last batch from the votes, and select among all the texts.",
)
report = stage_task("report", "Public: metrics, the privacy statement and the report.")
