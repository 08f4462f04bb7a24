"""Each stage or category's place in the palette, so that it has one colour everywhere."""

from twinlens.lenses.ffn.stage_names import STAGES

BLUE, ORANGE, GREEN, RED, PURPLE, BROWN, PINK, GREY, YELLOW, SKY = range(10)

PLACES = dict(zip(STAGES, (BLUE, ORANGE, GREEN, GREY), strict=True)) | {
    name: place
    for place, names in {
        GREEN: ("correct", "correct (syntax)", "right"),
        SKY: ("other city", "correct (semantics)", "local in one part", "partly right"),
        BLUE: ("country name", "local in both parts"),
        ORANGE: ("repetition", "repeating"),
        PURPLE: ("tautology", "one word"),
        RED: ("incorrect", "unrelated"),
        YELLOW: ("miscellaneous", "irrelevant variables"),
        GREY: ("empty", "bad format", "other"),
    }.items()
    for name in names
}
