"""The stages of the datastore pipeline. `hushtune upgrade` generates this file."""

from tasks.common import stage_task

ingest = stage_task("ingest", "Unprotected: make the vault's documents follow data.private.")
train = stage_task("train", "Unprotected: route by licence, and train on the allowed tiers if asked to.")
encode = stage_task("encode", "Unprotected: a key for each new token.")
index = stage_task("index", "Unprotected: IVF-PQ codes, for a large store.")
tune = stage_task("tune", "Unprotected: kNN's weight, k and temperature, on validation documents.")
report = stage_task("report", "Unprotected: perplexities and near-duplicates, written to restricted/.")
