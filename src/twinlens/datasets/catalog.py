"""Where each dataset is published, and the checksums known for its files."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Dataset:
    url: str  # the folder that holds its files
    sha256: dict[str, str] = field(default_factory=dict)


GITHUB = "https://raw.githubusercontent.com"
META = "https://dl.fbaipublicfiles.com"

# A mirror has one folder for each, under the same name.
CATALOG = {
    "muse": Dataset(
        f"{META}/arrival/dictionaries",
        {"en-es.txt": "aeea7d10f03e32e5cf2959eb0602055143176cffeed1949eb7c6e59dc0f34b1d"},
    ),
    "wordnet": Dataset(
        f"{GITHUB}/nltk/nltk_data/gh-pages/packages/corpora",
        {
            "wordnet.zip": "cbda5ea6eef7f36a97a43d4a75f85e07fccbb4f23657d27b4ccbc93e2646ab59",
            "omw-1.4.zip": "3b941e664852f3297b6040236626065796a2aaf7d7f9eec8779a3beaa1096c2d",
            "extended_omw.zip": "c59b90f2902c351eeb0ce97a49a1b7cf73d4e2f5b05cbda0e903eb20b5ee168a",
        },
    ),
    "capitals": Dataset(
        f"{GITHUB}/mledoze/countries/5e9f370050f83ad2ba4cb885f75d66114badf72c",
        {"countries.json": "69e45428770b8750c89a54ac6e6c91131c56cac930ec63551f9ee6d2a179f2da"},
    ),
    "flores": Dataset(
        f"{META}/flores101/dataset",
        {
            "flores101_dataset.tar.gz": (
                "49fa80207b09fcc0eca8253ed13303b3a0ae0f16081af862601c73ac76f2cba6"
            )
        },
    ),
    "proprandom35": Dataset(
        "https://storage.googleapis.com/deepltl_data/data/sat/na-5-ts-35-nf-1m-lbt-sat"
    ),
    "logic": Dataset(
        f"{GITHUB}/annaproxy/decoderlens-data/9887e24c01462035f19ad940234a7538174da282",
        {
            "prop/t1_simpleconjunction.src": (
                "654ca01ff16a25ba0b6e68a9194e4e0eff9af318aee2b91e7474bf17ee737f04"
            ),
            "prop/t2_localxor.src": (
                "9f550791ee4f08b6a97780130ef6b19ead90e02129c3eb997fb3b30a4420ef51"
            ),
            "prop/t3_nonlocalxor.src": (
                "65c46f13cd6d5b8f958d2e082a535134ec5746660b2b771b6e14e5551b7b5775"
            ),
            "prop/t4_nonlocalcnf.src": (
                "e790cfcdd6b022417c85c1fb3d87cbb7d555b4822115de1268edee0947762815"
            ),
        },
    ),
    "speech": Dataset("hf://datasets/fixie-ai/covost2"),
    "covost_text": Dataset(
        f"{META}/covost",
        {
            f"covost_v2.{pair}.tsv.tar.gz": checksum
            for pair, checksum in {
                "en_de": "f414705b6197cc9a30cf05f8fc4471c8e99809a2c1f2c1da24a7ba617f42fce2",
                "fr_en": "596d42accc976c607e7b4bd53903a0a03d5036af3b3ea276d7ff188981bb5b2f",
                "es_en": "aafb7255c00444cbff44ca92a947e16c8f7297f326b332f78b427f4f80240b97",
                "pt_en": "944cf077d47a0ee360fcde34ff42a77f4e898a6446c26ca9402ff543ef91e63b",
                "nl_en": "1cd5baf7282e6556d7463d26ae28cc717a64b9b7875bd1b38f226e04498b2336",
                "ja_en": "2ca0ca6607a58cee36c72c43b916a5ffb9bc920a766806751aea6e1620a4371f",
                "ar_en": "a8f7f8e393cc78aea1382e021bd6adf4ff75ee4ae96cddd96c80291fcc8c87cf",
                "fa_en": "1882aea149ce2ae9c553c41c2b7b6c837c4fc648a1a381705107e91679198e17",
                "tr_en": "23130548e8ff9433c74b2193e0bc39d04d2aacb811841f592a7b35d358fad697",
            }.items()
        },
    ),
}

# Files whose SHA-256 is unknown, but whose id in their git repository is. It checks them as well.
GIT_BLOBS = {
    f"{CATALOG['logic'].url}/prop/proprandom12.src": "77f3d2b494b3305007a1ac7525325348e5a07056"
}

LEXICON_LANGUAGES = ["es", "fr", "de", "it", "pt", "ru", "zh", "hi"]
SAMPLE_LANGUAGES = ["es", "fr", "de"]
TEMPLATE_FILES = dict(zip(("T1", "T2", "T3", "T4"), CATALOG["logic"].sha256, strict=True))
