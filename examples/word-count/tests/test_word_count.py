async def test_a_key_gets_the_first_count(open_session, tmp_path):
    (tmp_path / "a.txt").write_text("a slow tool")
    session = await open_session("counting")

    first = await session.call("word_count", {"paths": ["a.txt"]}, key="draft")
    (tmp_path / "a.txt").write_text("changed")
    again = await session.call("word_count", {"paths": ["a.txt"]}, key="draft")

    assert first.value == again.value == {"a.txt": 3}
    assert again.replayed


async def test_short_words_can_be_left_out(open_session, tmp_path):
    (tmp_path / "a.txt").write_text("a slow tool")
    session = await open_session({"extends": "counting", "plugins": {"word-count": {"min_length": 2}}})

    assert (await session.call("word_count", {"paths": ["a.txt"]})).value == {"a.txt": 2}


async def test_a_file_outside_the_workspace_is_refused(open_session):
    session = await open_session("counting")

    assert (await session.call("word_count", {"paths": [__file__]})).error.code == "NO_SUCH_FILE"
