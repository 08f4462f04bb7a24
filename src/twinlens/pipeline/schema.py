"""Every config key, with its default and its allowed values. `config/README.md` explains them."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from twinlens.datasets.catalog import CATALOG, LEXICON_LANGUAGES
from twinlens.errors import TwinlensError, suggest
from twinlens.text.languages import language_code

STUDIES = ("ffn", "capitals", "logic", "translation", "speech")


def _language(spelling: str) -> str:
    try:
        return language_code(spelling)
    except TwinlensError as error:
        raise ValueError(str(error)) from error


def _direction(direction: str) -> str:
    sides = direction.split("-")
    if len(sides) != 2 or len({_language(side) for side in sides}) != 2:
        raise ValueError(f"{direction!r} is not two languages with a hyphen between, like 'en-fr'.")
    return direction


def _listed(value: Any) -> Any:
    """`--config studies=ffn` gives one string where a list is meant."""
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]
Language = Annotated[str, AfterValidator(_language)]
Direction = Annotated[str, AfterValidator(_direction)]
Share = Annotated[float, Field(ge=0, le=1)]
AS_LIST, DISTINCT = BeforeValidator(_listed), AfterValidator(_distinct)
Names = Annotated[list[str], AS_LIST, DISTINCT]
Languages = Annotated[list[Language], AS_LIST, DISTINCT]
Directions = Annotated[list[Direction], AS_LIST, DISTINCT]


class Section(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"Unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return given


class Model(Section):
    id: str
    revision: str | None = None
    parameters: PositiveFloat = 1.0
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    prompt: Annotated[str, Field(pattern=r"\{text\}")] | None = None
    directions: Directions | None = None
    max_items: PositiveInt | None = None


class Source(Section):
    source: str | None = None
    sha256: dict[str, Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None] = {}


class ModelStudy(Section):
    models: Annotated[Names, Field(min_length=1)]
    shards: PositiveInt = 1


class WordFile(Section):
    path: str
    language: Language
    task: Literal["translation", "cloze"] = "translation"


class Ffn(ModelStudy):
    translation: Languages = LEXICON_LANGUAGES
    cloze: Languages = ["es"]
    files: dict[Name, WordFile] = {}
    lexicon: Languages = LEXICON_LANGUAGES
    items: PositiveInt = 1100
    vocabulary: PositiveInt = 10_000
    shots: PositiveInt = 5
    shot_sets: PositiveInt = 3
    max_new_tokens: PositiveInt = 12
    k: PositiveInt | None = None
    keys: Literal["gate", "up", "both", "raw"] = "gate"
    top: PositiveInt = 5
    min_votes: PositiveInt = 1
    tuning_items: PositiveInt = 100


class Capitals(ModelStudy):
    prompt: Annotated[str, Field(pattern=r"\{country\}")] = "What is the capital of {country}?"
    max_new_tokens: PositiveInt = 20
    num_beams: PositiveInt = 1


class Training(Section):
    epochs: PositiveInt = 128
    batch_size: PositiveInt = 1024
    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: PositiveFloat = 0.0014
    warmup_steps: PositiveInt = 4000
    dropout: Share = 0.1
    ffn_width: PositiveInt = 512
    checkpoints: PositiveInt = 32


class Logic(Section):
    data: Literal["generate", "download"] = "generate"
    templates: Literal["generate", "download"] = "generate"
    formulas: PositiveInt = 800_000
    longest: Annotated[int, Field(ge=5, le=35)] = 35
    size_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    evaluation: PositiveInt = 100_000
    checkpoint_evaluation: PositiveInt = 1000
    seeds: Annotated[list[NonNegativeInt], AS_LIST, DISTINCT, Field(min_length=1)] = [0, 1, 2]
    training: Training = Training()


class ParallelFile(Section):
    path: str
    direction: Direction


class Translation(ModelStudy):
    directions: Directions = []
    files: dict[Name, ParallelFile] = {}
    low_resource: Languages = ["xh", "zu"]
    sentences: PositiveInt = 1012
    max_new_tokens: PositiveInt = 128
    num_beams: PositiveInt = 1
    comet: bool = False
    comet_model: str = "Unbabel/wmt22-comet-da"
    ted: bool = False
    ted_min_bleu: float = 10
    aligner: str = "mbert"
    parsers: dict[Language, str] = {
        "en": "en_core_web_md",
        "fr": "fr_core_news_md",
        "it": "it_core_news_md",
        "nl": "nl_core_news_md",
    }


class Thresholds(Section):
    right: Share = 0.1
    unrelated: Share = 0.2
    repeats: Annotated[int, Field(ge=2)] = 3


class Speech(ModelStudy):
    languages: Annotated[Languages, Field(min_length=1)] = _listed("en,fr,es,pt,nl,ja,ar,fa,tr")
    clips: PositiveInt = 100
    split: str = "test"
    max_new_tokens: PositiveInt = 96
    num_beams: PositiveInt = 1
    thresholds: Thresholds = Thresholds()


class Figures(Section):
    palette: Literal["colorblind", "deep", "muted", "dark", "bright", "tab10"] = "colorblind"
    dpi: PositiveInt = 150


class Config(Section):
    preset: str
    run: Name
    studies: Annotated[list[Literal[STUDIES]], AS_LIST, DISTINCT] = list(STUDIES)  # type: ignore[valid-type]
    seed: NonNegativeInt = 0
    mirror: str | None = None
    samples: bool = False
    downloads: str = "downloads"
    datasets: dict[Literal[tuple(CATALOG)], Source] = {}  # type: ignore[valid-type]
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: PositiveInt = 4
    memory_gb: PositiveFloat | None = None
    gpu_memory_gb: PositiveFloat = 40
    allow_pickle: bool = False
    save_states: bool = False
    examples: PositiveInt = 40
    models: dict[Name, Model] = {}
    ffn: Ffn
    capitals: Capitals
    logic: Logic = Logic()
    translation: Translation
    speech: Speech
    figures: Figures = Figures()
