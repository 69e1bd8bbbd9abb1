"""The stages of the text pipeline. `hushtune upgrade` generates this file."""

from tasks.common import stage_task

ingest = stage_task("ingest", "Private: snapshot the texts into the vault, or each site's at that site.")
embed = stage_task("embed", "Private, if on: embed the texts, unless each site does that itself.")
votes = stage_task("votes", "Release: round by round, write a batch and take noisy votes on it.")
texts = stage_task("texts", "Public: the last batch, and all the texts.")
report = stage_task("report", "Public: metrics, the privacy statement and the report.")
