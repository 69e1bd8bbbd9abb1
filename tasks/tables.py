"""The stages of the tables pipeline. `hushtune upgrade` generates this file."""

from tasks.common import stage_task

ingest = stage_task(
    "ingest",
    "Private (aim, independent): copy the table into the vault. Private (flaim, naive-flaim, distaim): each "
    "site copies its own table into its own store.",
)
schema = stage_task(
    "schema",
    "Release, if on: estimate each column's type, categories and bins, if data.schema is null.",
)
marginals = stage_task(
    "marginals",
    "Release (aim): round by round, select a marginal that the model gets wrong, and count it with noise. "
    "Release (flaim): round by round, sites pick marginals that the model gets wrong, and count them in "
    "noisy secure sums. Release (independent): count each column alone, with noise. Release (naive-flaim): "
    "round by round, sites pick marginals and count them in noisy secure sums, as if all were alike. Release"
    " (distaim): a trusted coordinator pools the sites' exact counts, and selects and measures marginals "
    "with noise.",
)
fit = stage_task("fit", "Public: fit a graphical model to the noisy marginals.")
rows = stage_task("rows", "Public: draw synthetic rows from the model.")
report = stage_task("report", "Public: write the metrics, the privacy statement and the report.")
