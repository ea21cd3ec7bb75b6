from dataclasses import replace

import pytest
import torch

from vmr_zoo import InputError
from vmr_zoo.components import WordEmbedding
from vmr_zoo.components.hiding import hidden_words, word_errors


def test_the_commonest_words_are_known_and_travel_in_the_state_dict():
    words, restored = WordEmbedding(size=3, dim=4, max_words=4), WordEmbedding(size=3, dim=4, max_words=4)
    words.build(["The café opens.", "the CAFE\u0301, the door", "a door"])
    restored.load_state_dict(words.state_dict())
    assert restored.vocabulary == {"the": 1, "café": 2, "door": 3}

    read = restored(["Door, zebra; the café shuts", "?!"])
    assert read.ids.tolist() == [[3, 0, 1, 2], [0, 0, 0, 0]]
    assert read.mask.tolist() == [[True] * 4, [True, False, False, False]]
    assert torch.equal(read.vectors[0, 0], words.table.weight[3])


def test_glove_starts_the_words_that_it_has(tmp_path):
    (tmp_path / "glove.txt").write_bytes("\ufeffdog 1 -2.5\r\n\r\ncat 3 4\r\ndog and more 5 6\r\n".encode())
    words = WordEmbedding(dim=2, glove=str(tmp_path / "glove.txt"))
    words.build(["dog barks"])
    dog, barks = words(["dog barks"]).vectors[0]
    assert dog.tolist() == [1, -2.5] and barks.any()


@pytest.mark.parametrize(
    ("text", "message"),
    [("dog 1 2 3", "3 numbers, but word_dim is 2"), ("a 1 2\ndog 1 x", "line 2"), ("cat 1 2", "no word"), (None, "")],
)
def test_a_bad_glove_file_is_named(text, message, tmp_path):
    if text:
        (tmp_path / "glove.txt").write_text(text)
    with pytest.raises(InputError, match=rf"glove\.txt.*{message}"):
        WordEmbedding(dim=2, glove=str(tmp_path / "glove.txt")).build(["dog"])


@pytest.mark.realdata
def test_published_glove_vectors_load(real_data):
    words = WordEmbedding(glove=str(real_data / "glove.charades.300d.txt"))
    words.build(["sofa couch running"])
    sofa, couch, running = words(["sofa couch running"]).vectors[0]
    assert torch.cosine_similarity(sofa, couch, 0) > 0.6 > torch.cosine_similarity(sofa, running, 0)


def test_a_third_is_hidden_and_content_words_twice_as_often():
    hidden = hidden_words(WordEmbedding(1, 1)(["the dog barks"] * 4000 + ["one", "a b c d e f g"]), at_random=True)
    assert hidden.sum(1).tolist() == [1] * 4001 + [2] and hidden[4000, 0]
    assert hidden[:4000, :3].float().mean(0).tolist() == pytest.approx([0.2, 0.4, 0.4], abs=0.03)


def test_outside_training_the_same_content_words_are_always_hidden():
    embedding, sentence = WordEmbedding(1, 1), "a dog is at the gate"
    for batch in ([sentence], [sentence, "many more words than the first sentence has"]):
        assert hidden_words(embedding(batch), at_random=False)[0].nonzero().flatten().tolist() == [1, 5]


@pytest.mark.parametrize("sentence", ["一个人打开了门", "人がドアを開ける。", "คนเปิดประตู"])
def test_sentences_with_no_spaces_are_named_once_in_training_and_in_a_later_query(sentence, caplog):
    caplog.set_level("WARNING", "vmr_zoo")
    trained, loaded = WordEmbedding(dim=2), WordEmbedding(dim=2)
    trained.build(iter(["a door", sentence]))
    trained([sentence])
    (message,) = caplog.messages
    assert message.startswith("1 of 2 queries") and sentence in message and "one word" in message
    loaded([sentence])
    assert len(caplog.messages) == 2


def test_a_vocabulary_of_whole_sentences_is_refused():
    with pytest.raises(InputError, match="Most training queries have no spaces"):
        WordEmbedding(dim=2).build(["一个人打开了笔记本电脑", "一个人关上了门", "a dog runs"])


def test_spaced_words_and_single_words_bring_no_warning(caplog):
    WordEmbedding(dim=2).build(["一个 人 打开 了 笔记本电脑", "跑步", "skateboarding", "사람이 문을 연다"])
    assert "no spaces" not in caplog.text


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_word_errors_are_the_mean_cross_entropy_of_the_known_words(smoothing):
    logits, ids = torch.randn(3, 2, 4, 7), torch.tensor([[1, 6, 0, 2], [3, 0, 0, 0], [0, 0, 0, 0]])
    error = torch.nn.CrossEntropyLoss(ignore_index=0, label_smoothing=smoothing)
    expected = [[error(attempt, ids[row]) for attempt in logits[row]] for row in (0, 1)] + [[0.0, 0.0]]
    torch.testing.assert_close(word_errors(logits, ids, smoothing), torch.tensor(expected))


def test_a_batch_whose_sentences_are_changed_is_read_by_its_new_words(make_batch):
    first, second = make_batch((5, 3, [])), make_batch((6, 2, []))
    assert torch.equal(replace(first, annotations=second.annotations).sentence_keys(), second.word_keys)
    first.annotations = second.annotations
    assert torch.equal(first.sentence_keys(), second.word_keys)
