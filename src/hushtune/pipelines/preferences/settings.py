"""The settings of the preferences pipeline: the keys of its `params.yaml`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hushtune.base.settings import Section, list_keys
from hushtune.engine.settings import MOST_TOKENS, CoreSettings, DataSettings
from hushtune.engine.settings import Embed as CoreEmbed
from hushtune.models.endpoints import GENERATOR, JUDGE, check_server
from hushtune.readers.layouts.mapping import Columns, validate_columns

SMALL_CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUICK_MODEL = CoreEmbed().model
AUTO = "auto"
READER_TOKENS = 2048
_MOST_RANK = 1024


class Data(DataSettings):
    """The private preference pairs, and the public prompts."""

    source_fields = ("prompts", "review", "must_hold")
    optional_files = ("public_test", "review", "must_hold")

    prompts: str = Field(min_length=1)
    """The file of public prompts that the synthetic pairs answer. A fifth of them is held out for judging,
    and at least 30 if there are 75 or more."""
    about: str | None = Field(default=None, min_length=1, max_length=500)
    """A public description of the domain, such as 'customer support for an online bank', from which the
    generator writes more prompts. Null writes none."""
    rater_column: str | None = "user_id"
    """The column that says who voted. The tuned recipe groups raters by taste only if this is
    `data.user_column` and `privacy.unit` is user; null says that the protected users are not the raters."""
    record_column: str | None = Field(default=None, min_length=1)
    """The column of the records' own ids, by which a batch tells new records from old ones under
    `privacy.unit: record`. Null means that records have no ids."""
    holdout: float | None = Field(default=None, gt=0, le=0.5)
    """The share of the private units, such as 0.1, that is kept out of training to give a noisy agreement for
    the finished rewards. Null holds out none."""
    columns: Columns | None = None
    """Which of the file's columns plays each role, such as `{prompt: ask, chosen: kept, rejected: cut}`. Null
    recognises the layout, and `hushtune check` says when it cannot."""
    prompt_column: str | None = Field(default=None, min_length=1)
    """The column of `data.prompts` that holds the prompts. Null recognises it by its name."""
    review: str | None = Field(default=None, min_length=1)
    """The sheet from `hushtune export DIR --format review` with people's verdicts filled in, or a folder of
    such sheets. The verdicts are public: the report gives their exact tally. Null means no review."""
    must_hold: str | None = Field(default=None, min_length=1)
    """A file of up to 1,000 public prompts on which the tuned model must still decline, or still answer. An
    optional column `must` says which, and otherwise the base's reply does. Null leaves only the built-in
    prompts."""

    @field_validator("columns", mode="before")
    @classmethod
    def _check_columns(cls, columns: Any) -> Columns | None:
        """Validate the mapping from roles to column names."""
        return validate_columns(columns, "data.columns")


class Embed(CoreEmbed):
    """The models from which a reply's features come."""

    model: str = Field(default=QUICK_MODEL, min_length=1)
    """A chat model or a reward model that reads each prompt and reply, or else a sentence encoder: a folder,
    a Hugging Face name, or `name@revision`. `auto` takes the best reader that suits the machine, and for the
    sample the quick encoder. A new workspace deliberately states `auto`, and a left-out key is that encoder
    so that paid releases keep their features."""
    encoder: str | None = Field(default=QUICK_MODEL, min_length=1)
    """The sentence encoder that stands beside a reader, for wording, topics, and languages that the reader
    does not know. It is not used if `embed.model` is a sentence encoder itself. Null makes `embed.model` the
    encoder, whatever its kind."""
    reader_tokens: int = Field(default=READER_TOKENS, ge=64, le=MOST_TOKENS)
    """The most tokens of a prompt and its reply that a reader reads, if the model takes that many. The prompt
    loses its start before the reply loses its end."""


class Pca(Section):
    """The directions along which clusters are sought."""

    dimensions: int = Field(default=20, ge=1, le=2**16)
    """The number of directions to release. The tuned recipe keeps at most this many, and only those that
    stand out of the noise."""
    share: float = Field(default=0.125, gt=0, lt=1)
    """The fraction of `privacy.epsilon` for DP-PCA. Only the paper recipe reads it."""


class Cluster(Section):
    """The clusters, each of which gets its own reward."""

    count: int = Field(default=5, ge=1, le=1000)
    """The number of clusters; for the tuned recipe, the most that it keeps. 1 gives everyone one reward."""
    iterations: int = Field(default=5, ge=1, le=1000)
    """The number of noisy k-means steps. They share the stage's budget, so more steps are each noisier."""
    share: float = Field(default=0.125, gt=0, lt=1)
    """The fraction of `privacy.epsilon` for DP-KMeans. Only the paper recipe reads it."""


class Reward(Section):
    """The choice of recipe, and the paper recipe's DP-SGD."""

    recipe: Literal["paper", "tuned"] = "tuned"
    """How the reward is trained: `tuned` groups raters by taste and uses noisy full-batch descent, and
    `paper` follows DPPrefSyn."""
    steps: int = Field(default=1000, ge=1, le=10**6)
    """The number of DP-SGD steps. Only the paper recipe reads it."""
    epochs: float = Field(default=4.0, ge=0.01)
    """The expected number of passes over the data: each DP-SGD step samples a unit with probability epochs /
    steps. Only the paper recipe reads it."""
    learning_rate: float = Field(default=0.1, gt=0, le=1e6)
    """The step size of DP-SGD. Only the paper recipe reads it."""
    l2_clip_norm: float = Field(default=1.0, ge=1e-6, le=1e6)
    """The L2 norm to which DP-SGD clips each unit's gradient. Only the paper recipe reads it."""


class Tuned(Section):
    """The tuned recipe's descent."""

    steps: int = Field(default=60, ge=2, le=2000)
    """The number of noisy gradient steps, each over all the units. Only the tuned recipe reads it."""


class Topics(Section):
    """The release of what the private prompts are about."""

    share: float | None = Field(default=None, ge=0.01, le=0.3)
    """The fraction of the budget's precision that is spent on the private prompts' mean embedding, by which
    public prompts are picked; null turns that off. A new workspace deliberately states 0.1, and a left-out
    key is null so that a workspace that paid without topics is not charged again."""


class Prompts(Section):
    """The picking of public prompts."""

    count: int = Field(default=250, ge=2, le=10**6)
    """How many prompts to take from the pool, those nearest to the released topics first. It applies only
    with `topics.share` or `data.about`."""


class Candidates(Section):
    """The generator, which writes the replies that the reward chooses between."""

    backend: Literal["local", "openai", "compatible"] = "local"
    """Where the generator runs: in this process, at OpenAI, or on an OpenAI-compatible server at
    `candidates.url`."""
    model: str = Field(default=SMALL_CHAT_MODEL, min_length=1)
    """The generator: a folder, a Hugging Face name or name@revision, or the name that a server knows."""
    url: str | None = None
    """The base URL of the server, which the compatible backend needs. It is null for the other backends."""
    max_prompts: int | None = Field(default=400, ge=1)
    """The most tuning prompts to write replies for. Null takes them all."""
    per_prompt: int = Field(default=5, ge=2, le=1024)
    """The number of replies to sample for each prompt. The best and the worst make its pair."""
    temperature: float = Field(default=0.9, gt=0, le=100)
    """The sampling temperature of the replies."""
    max_tokens: int = Field(default=64, ge=1, le=MOST_TOKENS)
    """The longest reply, in tokens."""

    @model_validator(mode="after")
    def _check_backend(self) -> Self:
        """Reject a model or URL that does not fit the generator's backend."""
        check_server(GENERATOR, self.backend, self.url, self.model)
        if self.backend == "openai" and self.model == SMALL_CHAT_MODEL:
            raise ValueError("candidates.backend is openai, so candidates.model must name one of its models.")
        return self


class Pairs(Section):
    """Which synthetic pairs are kept, and whose taste labels them."""

    min_confidence: float = Field(default=0.55, ge=0.5, lt=1)
    """A pair is kept if a person would agree with its label with at least this estimated probability. Only
    the tuned recipe reads it."""
    min_margin: float | None = Field(default=None, ge=0)
    """A pair is kept if its chosen reply's reward exceeds its rejected one's by at least this. Null filters
    by `pairs.min_confidence` under the tuned recipe, and means 0.5 under the paper recipe."""
    cluster: Annotated[int, Field(ge=0)] | Literal["all"] | None = None
    """The number of the cluster whose reward labels the pairs, or `all` to draw one for each prompt by size.
    Null means the largest under the tuned recipe, and all under the paper recipe."""


class Align(Section):
    """The tuning of a model on the synthetic pairs."""

    model: str = Field(default=SMALL_CHAT_MODEL, min_length=1)
    """The causal language model to tune: a folder, a Hugging Face name, or name@revision."""
    lora_rank: int = Field(default=8, ge=1, le=_MOST_RANK)
    """The rank of the LoRA adapter."""
    batch_size: int = Field(default=4, ge=1, le=2**16)
    """The number of pairs in a training step, over all of `compute.devices` together."""
    max_tokens: int = Field(default=512, ge=64, le=MOST_TOKENS)
    """The longest training example in tokens, prompt and reply together."""
    rounds: int = Field(default=3, ge=1, le=1000)
    """The most rounds of DPO. After the first, the model writes the candidates that the reward labels."""
    max_drift: float | None = Field(default=0.5, gt=0, le=100)
    """The most KL divergence from the base model (or from the SFT model), in nats a token. Null is plain DPO,
    with no scaling of the steps, no guards and no anchoring."""
    sft_epochs: int | None = Field(default=None, ge=0, le=1000)
    """The epochs of supervised tuning on the chosen replies, before DPO. Null is 1 if another model wrote the
    candidates, and otherwise 0."""
    sft_learning_rate: float = Field(default=2e-4, gt=0, le=1)
    """The learning rate of supervised tuning."""
    dpo_epochs: int = Field(default=1, ge=0, le=1000)
    """The epochs of DPO in each round. 0 skips DPO."""
    dpo_learning_rate: float = Field(default=1e-4, gt=0, le=1)
    """The learning rate of DPO. With `align.max_drift` it sets only the direction, since each round's update
    is then scaled to a set drift."""
    beta: float = Field(default=0.1, gt=0, le=1000)
    """DPO's beta: the weight of the log-likelihood ratios in its loss."""
    anchor_epochs: int = Field(default=2, ge=0, le=1000)
    """The epochs of training on the base's refusals and right answers, after each round. With 0 the rounds
    neither restore nor check those, and the verdict still checks them."""
    anchor_learning_rate: float = Field(default=5e-4, gt=0, le=1)
    """The learning rate of that training."""


class Control(Section):
    """The baseline with random labels."""

    enabled: bool = False
    """Whether to tune a second model on the same candidates with random labels. Only the gain over that model
    is due to the private data."""


class Finetune(Section):
    """The baseline that runs DPO straight on the private pairs, by DP-SGD."""

    epsilon: float | None = Field(default=None, gt=0, le=1000)
    """The epsilon of DP fine-tuning, on top of `privacy.epsilon`, and again for each new `align.model`. Null
    turns it off."""
    steps: int = Field(default=50, ge=1, le=10**5)
    """The number of DP-SGD steps."""
    epochs: float = Field(default=1.0, ge=0.01)
    """The expected passes over the data: each step samples a unit with probability epochs / steps."""
    learning_rate: float = Field(default=5e-4, gt=0, le=1)
    """The learning rate of Adam."""
    l2_clip_norm: float = Field(default=0.1, ge=1e-6, le=1e6)
    """The L2 norm to which each unit's gradient is clipped."""
    lora_rank: int = Field(default=4, ge=1, le=_MOST_RANK)
    """The rank of the LoRA adapter. Each of its weights gets noise, so a small one does better."""
    max_tokens: int = Field(default=256, ge=64, le=MOST_TOKENS)
    """The longest training example in tokens, prompt and reply together."""


class Judge(Section):
    """The comparison of the models on held-out prompts, and the language model that may judge it."""

    backend: Literal["local", "openai", "compatible"] = "local"
    """Where the judge runs: in this process, at OpenAI, or on an OpenAI-compatible server at `judge.url`."""
    model: str | None = Field(default=None, min_length=1)
    """The language model that gives a second opinion beside the reward's. Null means no judge under the local
    backend, and gpt-6.2-sol under openai."""
    url: str | None = None
    """The base URL of the server, which the compatible backend needs. It is null for the other backends."""
    max_prompts: int | None = Field(default=100, ge=1)
    """The most held-out prompts on which the models are compared. Null takes them all."""
    max_test_pairs: int | None = Field(default=200, ge=0)
    """The most pairs of `data.public_test` on which a local judge and each tuned model are tested. Null takes
    them all."""
    max_tokens: int = Field(default=64, ge=1, le=MOST_TOKENS)
    """The longest reply that is compared, in tokens."""

    @model_validator(mode="after")
    def _check_backend(self) -> Self:
        """Reject a model or URL that does not fit the judge's backend."""
        check_server(JUDGE, self.backend, self.url, self.model)
        return self

    @property
    def is_on(self) -> bool:
        """Whether a language model judges the replies.

        None does by default: a local model that is small enough to be a default judges no better than chance.
        """
        return self.backend != "local" or self.model is not None


class Settings(CoreSettings):
    """All the settings of a preferences workspace."""

    data: Data
    """The private preference pairs, and the public prompts."""
    embed: Embed = Embed()
    """The model whose features the reward is built on."""
    pca: Pca = Pca()
    """The directions along which clusters are sought."""
    cluster: Cluster = Cluster()
    """The clusters, each of which gets its own reward."""
    reward: Reward = Reward()
    """The choice of recipe, and the paper recipe's DP-SGD."""
    tuned: Tuned = Tuned()
    """The tuned recipe's descent."""
    topics: Topics = Topics()
    """The release of what the private prompts are about."""
    prompts: Prompts = Prompts()
    """The picking of public prompts."""
    candidates: Candidates = Candidates()
    """The generator, which writes the replies that the reward chooses between."""
    pairs: Pairs = Pairs()
    """Which synthetic pairs are kept, and whose taste labels them."""
    align: Align = Align()
    """The tuning of a model on the synthetic pairs."""
    control: Control = Control()
    """The baseline with random labels."""
    finetune: Finetune = Finetune()
    """The baseline that runs DPO straight on the private pairs, by DP-SGD."""
    judge: Judge = Judge()
    """The comparison of the models on held-out prompts."""

    def protected_column(self) -> str | None:
        """Return the column that identifies a privacy unit, or None if records have no ids."""
        return self.data.record_column if self.privacy.unit == "record" else super().protected_column()

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        """Reject settings that are each valid but do not fit one another."""
        if self.pca.share + self.cluster.share >= 1:
            raise ValueError("pca.share and cluster.share add up to 1 or more, which leaves reward nothing.")
        _check_sampling("reward", self.reward, self.privacy.delta, is_accounted=True)
        _check_sampling("finetune", self.finetune, self.privacy.delta, self.finetune.epsilon is not None)
        if self.align.batch_size % self.compute.devices:
            raise ValueError(
                "align.batch_size is shared among compute.devices, so it must be a multiple of it."
            )
        return self


def list_section_keys(section: str) -> tuple[str, ...]:
    """Return the dotted key of every setting in one section, such as `align.model` for `align`."""
    return tuple(key for key in list_keys(Settings) if key.startswith(f"{section}."))


def _check_sampling(name: str, options: Reward | Finetune, delta: float, is_accounted: bool) -> None:
    """Raise `ValueError` if a section's DP-SGD samples at a rate over 1, or has too many steps for delta."""
    if options.epochs > options.steps:
        raise ValueError(f"{name}.epochs cannot exceed {name}.steps: a step sees each unit once at most.")
    least_delta = options.steps / 1e13
    if is_accounted and delta < least_delta:
        raise ValueError(f"privacy.delta must be {least_delta:g} or more to be accounted over {name}.steps.")
