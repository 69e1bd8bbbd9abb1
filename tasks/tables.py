"""The stages of the tables pipeline. `hushtune upgrade` generates this file."""

from tasks.common import stage_task

ingest = stage_task("ingest", "Private: snapshot the table into the vault, or each site's at that site.")
schema = stage_task("schema", "Release, if on: types, categories and bins, if data.schema is null.")
marginals = stage_task("marginals", "Release: round by round, pick a marginal and measure it.")
fit = stage_task("fit", "Public: a graphical model that agrees with the noisy marginals.")
rows = stage_task("rows", "Public: rows drawn from the model.")
report = stage_task("report", "Public: metrics, the privacy statement and the report.")
