"""A site's finished model, as a plain Transformers folder that loads and predicts by itself."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
import transformers

from hushtune.base.files import Json
from hushtune.models.device import best_device
from hushtune.models.saving import save_tokenizer
from hushtune.pipelines.federate.recipes.full.network import Network, collate_inputs
from hushtune.pipelines.federate.saved_model import report_damage, write_model_description
from hushtune.pipelines.federate.settings import Model
from hushtune.pipelines.federate.tokens import Example, InputBuilder

_AUTO_CLASSES = {
    "classify": transformers.AutoModelForSequenceClassification,
    "answer": transformers.AutoModelForQuestionAnswering,
    "summarise": transformers.AutoModelForSeq2SeqLM,
}
_BATCH = 32
_LONGEST_ANSWER = 30


@dataclass(frozen=True)
class FullModel:
    """A Transformers model for a site's task, with its tokenizer."""

    task: str
    model: Any
    tokenizer: Any
    sizes: Model
    notice: str

    @classmethod
    def from_network(
        cls, network: Network, tokenizer: Any, task: str, labels: list[str], sizes: Model, notice: str
    ) -> Self:
        """Wrap a trained network as the Transformers model for its task. The two share their weights."""
        if task == "summarise":
            model = _build_summariser(network, tokenizer, sizes)
        else:
            model = _build_encoder_with_head(network, task, labels)
        tokenizer.model_max_length = sizes.max_tokens
        return cls(task, model.eval(), tokenizer, sizes, notice)

    @classmethod
    def load(cls, folder: Path, facts: Json) -> Self:
        """Load the model that `save` wrote, given its `hushtune.json`. Raise `BadInput` if it is damaged."""
        with report_damage(folder):
            auto_class: Any = _AUTO_CLASSES[facts["task"]]
            model = auto_class.from_pretrained(folder, use_safetensors=True)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
            sizes, notice = Model(**facts["sizes"]), facts["notice"]
        return cls(facts["task"], model.to(best_device()).eval(), tokenizer, sizes, notice)

    def save(self, folder: Path) -> None:
        """Write the model, its tokenizer and a description to a folder."""
        self.model.save_pretrained(folder)
        save_tokenizer(self.tokenizer, folder)
        facts = {"task": self.task, "sizes": self.sizes.model_dump(exclude={"name"}), "notice": self.notice}
        usage = (
            f"Its task is to {self.task}. Run it with `hushtune predict`, or load it with "
            f"`transformers.{_AUTO_CLASSES[self.task].__name__}`."
        )
        write_model_description(folder, facts, usage)

    @torch.no_grad()
    def predict(self, records: Sequence[Json]) -> list[str]:
        """Return a label, an answer or a summary for each record."""
        builder = InputBuilder(self.tokenizer, self.sizes.max_tokens)
        if self.task == "answer":
            return [self._find_answer(builder, record) for record in records]
        examples = [
            Example(builder.add_special_tokens(builder.tokenize(each["text"])), []) for each in records
        ]
        predict_batch = self._classify if self.task == "classify" else self._summarise
        outputs = []
        for start in range(0, len(examples), _BATCH):
            outputs += predict_batch(collate_inputs(examples[start : start + _BATCH], self.model.device))
        return outputs

    def _classify(self, inputs: dict[str, torch.Tensor]) -> list[str]:
        """Return the likeliest label of each text in a batch."""
        numbers = self.model(**inputs).logits.argmax(dim=1).tolist()
        return [self.model.config.id2label[number] for number in numbers]

    def _summarise(self, inputs: dict[str, torch.Tensor]) -> list[str]:
        """Generate a summary of each text in a batch."""
        written = self.model.generate(input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"])
        return list(self.tokenizer.batch_decode(written, skip_special_tokens=True))

    def _find_answer(self, builder: InputBuilder, record: Json) -> str:
        """Return the likeliest span of a record's text as the answer to its question, over all windows."""
        best = [(-float("inf"), "")]
        for example, offsets in builder.split_into_windows(record):
            if not offsets:
                continue
            output = self.model(**collate_inputs([example], self.model.device))
            starts = output.start_logits[0, example.text_start : -1]
            ends = output.end_logits[0, example.text_start : -1]
            allowed = starts.new_ones(len(offsets), len(offsets)).triu().tril(_LONGEST_ANSWER - 1).bool()
            scores = (starts[:, None] + ends).masked_fill(~allowed, -float("inf"))
            first, last = divmod(int(scores.argmax()), len(offsets))
            best.append((float(scores.max()), record["text"][offsets[first][0] : offsets[last][1]]))
        return max(best)[1]


def _build_encoder_with_head(network: Network, task: str, labels: list[str]) -> Any:
    """Return a BERT that classifies or answers, made of the network's encoder and head."""
    config = copy.deepcopy(network.bert.config)
    if task == "classify":
        config.id2label = dict(enumerate(labels))
        config.label2id = {name: number for number, name in enumerate(labels)}
        model: Any = transformers.BertForSequenceClassification(config)
        model.classifier = network.head
        model.bert.pooler = network.bert.pooler
    else:
        model = transformers.BertForQuestionAnswering(config)
        model.qa_outputs = network.head
    model.bert.embeddings = network.bert.embeddings
    model.bert.encoder = network.bert.encoder
    return model


def _build_summariser(network: Network, tokenizer: Any, sizes: Model) -> Any:
    """Return an encoder-decoder made of the network's encoder and decoder, set up to write summaries."""
    model: Any = transformers.EncoderDecoderModel(encoder=network.bert, decoder=network.writer)
    model.config.decoder_start_token_id = tokenizer.cls_token_id
    model.config.pad_token_id = tokenizer.pad_token_id
    beam_search = {"num_beams": sizes.beams, "length_penalty": 2.0} if sizes.beams > 1 else {}
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=tokenizer.cls_token_id,
        eos_token_id=tokenizer.sep_token_id,
        pad_token_id=tokenizer.pad_token_id,
        max_length=sizes.max_output,
        no_repeat_ngram_size=3,
        **beam_search,
    )
    return model
