import pytest
import tiny

from twinlens.cli import main

CHAT_TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    model, tokenizer = tiny.decoder("llama")
    tokenizer.chat_template = CHAT_TEMPLATE
    return tiny.save((model, tokenizer), tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def t5(tmp_path_factory):
    return tiny.save(tiny.encoder_decoder("t5"), tmp_path_factory.mktemp("t5"))


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run `twinlens` in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: main([str(word) for word in words])
