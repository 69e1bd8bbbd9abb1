"""The stages of the datastore pipeline. `hushtune upgrade` generates this file."""

from tasks.common import stage_task

ingest = stage_task("ingest", "Unprotected: sync the store's documents with data.private.")
train = stage_task(
    "train",
    "Unprotected: train the model on the documents whose licences allow it, if train.epochs is above 0.",
)
encode = stage_task(
    "encode",
    "Unprotected: store the model's hidden state for each token of the new documents.",
)
index = stage_task("index", "Unprotected: build an IVF-PQ index, if the store is too large for exact search.")
tune = stage_task("tune", "Unprotected: choose kNN's weight, k and temperature on validation documents.")
report = stage_task(
    "report",
    "Unprotected: measure perplexities and near-duplicates, and write them to restricted/.",
)
