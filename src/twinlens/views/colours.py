"""Each stage or category's place in the palette, so that it has one colour everywhere."""

from twinlens.lenses.ffn.stage_names import STAGES
from twinlens.studies.capitals.types import TYPES as RESPONSES
from twinlens.studies.logic.categories import LOCALITIES, OUTCOMES
from twinlens.studies.speech.types import TYPES as SPEECH_TYPES

BLUE, ORANGE, GREEN, RED, PURPLE, BROWN, PINK, GREY, YELLOW, SKY = range(10)

PLACES = {
    name: place
    for names, places in (
        (STAGES, (BLUE, ORANGE, GREEN, GREY)),
        (RESPONSES, (GREEN, SKY, BLUE, ORANGE, PURPLE, GREY, YELLOW)),
        (OUTCOMES, (GREEN, SKY, RED, YELLOW, GREY)),
        (LOCALITIES, (GREEN, BLUE, SKY, GREY)),
        (SPEECH_TYPES, (GREEN, SKY, RED, ORANGE, PURPLE, GREY)),
    )
    for name, place in zip(names, places, strict=True)
}
