"""Single lines of text from a local model: a chat model, a base model, or an encoder-decoder."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from hushtune.models import decoding, template
from hushtune.models.device import best_device, language_model_dtype, prepare_memory, silence_transformers
from hushtune.models.generation import Writer
from hushtune.models.replies import Sampling, trim_to_whole_sentences

_LINE_ENDS = '"”\n'


class LineWriter(Writer):
    """Generates single lines of text with a causal model.

    It writes inside a quotation, which keeps a small model from talking around the text.
    """

    opening = ""
    """A causal model's lines start with these words."""

    def __init__(self, folder: Path) -> None:
        """Load the model, and make every token with a closing quotation mark or a newline end a line."""
        super().__init__(folder)
        self.continues = self._tokenizer.chat_template == template.PLAIN_TEMPLATE
        """Whether a prompt is a text to go on with, which must end in the opening quotation mark."""
        pieces = self._tokenizer.batch_decode([[token] for token in range(len(self._tokenizer))])
        closing = (token for token, piece in enumerate(pieces) if any(end in piece for end in _LINE_ENDS))
        self._ends = sorted({*self._ends, *closing})

    def _tokenize_prompt(self, prompt: str, max_prompt_tokens: int) -> list[int]:
        """Return a prompt's tokens, followed by the opened quotation and the line's first words."""
        if self.continues:
            return list(self._tokenizer(prompt + self.opening, verbose=False).input_ids[-max_prompt_tokens:])
        question = template.render_question(
            self._tokenizer, template.make_user_turn(prompt), max_prompt_tokens - 1
        )
        return template.tokenize(self._tokenizer, f'{question}"{self.opening}')

    def _detokenize(self, tokens: list[int]) -> str:
        """Return a line's text up to its closing quotation mark, or if cut off its last whole sentence."""
        text = self.opening + str(self._tokenizer.decode(tokens, skip_special_tokens=True))
        for end in _LINE_ENDS:
            text = text.partition(end)[0]
        return text.strip() if set(tokens) & set(self._ends) else trim_to_whole_sentences(text.strip())


class _Seq2SeqWriter(LineWriter):
    """Generates single lines of text with an encoder-decoder, such as T5."""

    def __init__(self, folder: Path) -> None:
        """Load the encoder-decoder and its tokenizer."""
        prepare_memory()
        device, self.continues = best_device(), False
        self._tokenizer = template.load_tokenizer(folder)
        options: dict[str, Any] = {"dtype": language_model_dtype(device), "use_safetensors": True}
        with silence_transformers():
            self._model = AutoModelForSeq2SeqLM.from_pretrained(folder, **options).to(device).eval()
        self._ends = [self._tokenizer.eos_token_id]

    def _tokenize_prompt(self, prompt: str, max_prompt_tokens: int) -> list[int]:
        """Return the prompt's last `max_prompt_tokens` tokens, with no chat template."""
        return list(self._tokenizer(prompt, verbose=False).input_ids[-max_prompt_tokens:])

    def _sample_with_generate(self, questions: dict[str, list[int]], sampling: Sampling) -> list[list[int]]:
        """Sample the replies' tokens with the model's `generate`, and drop the decoder's start token."""
        torch.manual_seed(sampling.seed_for(*questions))
        batch = self._tokenizer.pad(
            {"input_ids": list(questions.values())}, padding_side="right", return_tensors="pt"
        )
        output = self._model.generate(
            **batch.to(self._model.device),
            max_new_tokens=sampling.max_tokens,
            num_return_sequences=sampling.per_prompt,
            num_beams=1,
            do_sample=True,
            temperature=sampling.temperature,
            top_k=decoding.TOP_K,
        )
        return list(output[:, 1:].tolist())

    def _detokenize(self, tokens: list[int]) -> str:
        """Return a line's text without quotation marks. One that was cut off ends at its last sentence."""
        text = str(self._tokenizer.decode(tokens, skip_special_tokens=True)).strip().strip('"').strip()
        return text if set(tokens) & set(self._ends) else trim_to_whole_sentences(text)


def load_line_writer(folder: Path) -> LineWriter:
    """Load the model in the folder for generating single lines, be it causal or an encoder-decoder."""
    if AutoConfig.from_pretrained(folder).is_encoder_decoder:
        return _Seq2SeqWriter(folder)
    return LineWriter(folder)
