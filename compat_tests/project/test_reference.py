from docs import make_api


def test_the_api_reference_is_up_to_date():
    assert make_api.PAGE.read_text(encoding="utf-8") == make_api.render(), "Run `make docs`."


def test_a_docstring_becomes_markdown():
    docstring = "Sums.\n\nParameters\n----------\na, b : int\n    Two\n    terms.\nc\n\nNotes\n-----\nExact."
    expected = "Sums.\n\n**Parameters**\n\n- `a`, `b` (int): Two terms.\n- `c`\n\n**Notes**\n\nExact."
    assert make_api.markdown(docstring) == expected
