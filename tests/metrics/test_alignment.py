"""Word alignment, with an encoder that gives each word one vector wherever it stands."""

import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from twinlens.metrics.alignment import align

WORDS = ["[CLS]", "[SEP]", "red", "house", "the", "rouge", "maison", "une"]


def test_words_link_to_their_translations_whatever_the_order(tmp_path):
    pieces = Tokenizer(models.WordLevel({word: id_ for id_, word in enumerate(WORDS)}))
    pieces.pre_tokenizer = pre_tokenizers.Whitespace()
    pieces.post_processor = processors.BertProcessing(("[SEP]", 1), ("[CLS]", 0))
    tf.PreTrainedTokenizerFast(tokenizer_object=pieces).save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 1}
    model = tf.BertModel(tf.BertConfig(vocab_size=8, intermediate_size=4, **sizes))
    for name, values in model.named_parameters():
        values.data.fill_(name.endswith("LayerNorm.weight"))
    vectors = torch.eye(8)
    vectors[5:7] = vectors[2:4]  # rouge is red, and maison is house
    vectors[7] += 0.5 * vectors[3]  # une is nearest to house, which is nearer to maison
    vectors[4] += 0.5 * vectors[2]
    model.embeddings.word_embeddings.weight.data = vectors
    model.save_pretrained(tmp_path)

    links = align(str(tmp_path), [("the red house", "une maison rouge"), ("red", "")], "cpu")
    assert links == [[[6, 15], [12, 9]], []]  # each word by its last character
