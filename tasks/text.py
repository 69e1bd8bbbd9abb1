"""The stages of the text pipeline. `hushtune upgrade` generates this file."""

from tasks.common import stage_task

ingest = stage_task("ingest", "Private: snapshot the texts into the vault, or each site's at that site.")
embed = stage_task("embed", "Private, if on: embed the texts, unless each site does that itself.")
votes = stage_task("votes", "Release: each label's noisy centroid, or WASP's rounds of noisy votes.")
texts = stage_task("texts", "Public: write the texts that the release lacks, and select among all.")
report = stage_task("report", "Public: metrics, the privacy statement and the report.")
