"""A site's finished model, as a plain Transformers folder that loads and predicts by itself."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
import transformers

from hushtune.base.errors import BadInput
from hushtune.base.files import Json, write_document
from hushtune.models.device import best_device
from hushtune.pipelines.federate.examples import Example, Framer
from hushtune.pipelines.federate.recipes.full.network import Network, inputs_of
from hushtune.pipelines.federate.settings import Model

FACTS = "hushtune.json"

_CLASSES = {
    "classify": "AutoModelForSequenceClassification",
    "answer": "AutoModelForQuestionAnswering",
    "summarise": "AutoModelForSeq2SeqLM",
}
_BATCH, _LONGEST_ANSWER = 32, 30


@dataclass(frozen=True)
class SiteModel:
    task: str
    model: Any
    tokenizer: Any
    sizes: Model
    notice: str

    @classmethod
    def of(
        cls, network: Network, tokenizer: Any, task: str, labels: list[str], sizes: Model, notice: str
    ) -> Self:
        """It shares the network's weights."""
        model = _writer(network, tokenizer, sizes) if task == "summarise" else _reader(network, task, labels)
        tokenizer.model_max_length = sizes.max_tokens
        return cls(task, model.eval(), tokenizer, sizes, notice)

    @classmethod
    def load(cls, folder: Path, facts: Json) -> Self:
        try:
            model = getattr(transformers, _CLASSES[facts["task"]]).from_pretrained(
                folder, use_safetensors=True
            )
            tokenizer, sizes = transformers.AutoTokenizer.from_pretrained(folder), Model(**facts["sizes"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BadInput(f"The model in {folder} is damaged: {str(error).splitlines()[0]}") from None
        return cls(facts["task"], model.to(best_device()).eval(), tokenizer, sizes, facts["notice"])

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        sizes = self.sizes.model_dump(exclude={"name"})
        write_document(folder / FACTS, {"task": self.task, "sizes": sizes, "notice": self.notice})
        (folder / "README.md").write_text(
            f"# A site's model from hushtune\n\n**{self.notice}**\n\nIts task is to {self.task}. Run it with "
            f"`hushtune predict`, or load it with `transformers.{_CLASSES[self.task]}`.\n"
        )

    @torch.no_grad()
    def predict(self, records: Sequence[Json]) -> list[str]:
        framer = Framer(self.tokenizer, self.sizes)
        if self.task == "answer":
            return [self._answer(framer, record) for record in records]
        batches = self._batches([Example(framer.framed(framer.tokens(r["text"])), []) for r in records])
        if self.task == "classify":
            names = self.model.config.id2label
            return [
                names[n] for inputs in batches for n in self.model(**inputs).logits.argmax(dim=1).tolist()
            ]
        written = (
            self.model.generate(input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"])
            for inputs in batches
        )
        return [
            text for some in written for text in self.tokenizer.batch_decode(some, skip_special_tokens=True)
        ]

    def _batches(self, examples: list[Example]) -> Iterator[dict[str, torch.Tensor]]:
        for start in range(0, len(examples), _BATCH):
            yield inputs_of(examples[start : start + _BATCH], self.model.device)

    def _answer(self, framer: Framer, record: Json) -> str:
        """The likeliest span of any window."""
        best = [(-float("inf"), "")]
        for example, places in (window for window in framer.windows(record) if window.places):
            output = self.model(**inputs_of([example], self.model.device))
            starts, ends = (
                logits[0, example.second : -1] for logits in (output.start_logits, output.end_logits)
            )
            allowed = starts.new_ones(len(places), len(places)).triu().tril(_LONGEST_ANSWER - 1).bool()
            scores = (starts[:, None] + ends).masked_fill(~allowed, -float("inf"))
            first, last = divmod(int(scores.argmax()), len(places))
            best.append((float(scores.max()), record["text"][places[first][0] : places[last][1]]))
        return max(best)[1]


def _reader(network: Network, task: str, labels: list[str]) -> Any:
    config = copy.deepcopy(network.bert.config)
    if task == "classify":
        config.id2label, config.label2id = dict(enumerate(labels)), {name: n for n, name in enumerate(labels)}
        model: Any = transformers.BertForSequenceClassification(config)
        model.classifier, model.bert.pooler = network.head, network.bert.pooler
    else:
        model = transformers.BertForQuestionAnswering(config)
        model.qa_outputs = network.head
    model.bert.embeddings, model.bert.encoder = network.bert.embeddings, network.bert.encoder
    return model


def _writer(network: Network, tokenizer: Any, sizes: Model) -> Any:
    model: Any = transformers.EncoderDecoderModel(encoder=network.bert, decoder=network.writer)
    model.config.decoder_start_token_id = tokenizer.cls_token_id
    model.config.pad_token_id = tokenizer.pad_token_id
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=tokenizer.cls_token_id,
        eos_token_id=tokenizer.sep_token_id,
        pad_token_id=tokenizer.pad_token_id,
        max_length=sizes.max_output,
        no_repeat_ngram_size=3,
        **({"num_beams": sizes.beams, "length_penalty": 2.0} if sizes.beams > 1 else {}),
    )
    return model
