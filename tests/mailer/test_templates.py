import pytest

from cronlease.errors import CronleaseError
from cronlease.mailer.message import UNSUBSCRIBE_URL, Message
from cronlease.mailer.templates import check, render

APP = {"app_name": "Q&A", "app_url": "https://example.com", "unsubscribe_url": UNSUBSCRIBE_URL}
PLAIN = "Subject: Hello\n\nBody\n"
FRAMED = """{% extends "layout.html" %}
{% from "layout.html" import button %}
{% block content %}<p>{{ name }}</p>{{ button(app_url, name) }}{% endblock %}
"""


@pytest.fixture
def folders(tmp_path):
    def write(**files):
        for suffix, source in files.items():
            content = source if isinstance(source, bytes) else source.encode()
            (tmp_path / f"note.{suffix}").write_bytes(content)
        return (tmp_path,)

    return write


def test_html_is_escaped_and_text_is_not(folders):
    found = folders(txt="Subject: {{ name }}\n\nHi {{ name }}\n", html=FRAMED)
    message = render(found, "note", APP | {"name": "<b>{{ 1 }}"})
    assert (message.subject, message.text) == ("<b>{{ 1 }}", "Hi <b>{{ 1 }}\n")
    assert message.html.count("&lt;b&gt;{{ 1 }}") == 2
    assert "<b>" not in message.html


def test_the_layout_has_a_button_and_a_link_only_when_given_one(folders):
    found = folders(txt=PLAIN, html=FRAMED)
    html = render(found, "note", APP | {"name": "Open"}).html
    assert html.startswith("<!doctype html>")
    assert "Q&amp;A" in html
    assert ">Open</a>" in html
    assert html.count(f'href="{UNSUBSCRIBE_URL}"') == 1
    bare = render(found, "note", APP | {"name": "", "unsubscribe_url": None, "app_url": None})
    assert "Unsubscribe" not in bare.html
    assert "None" not in bare.html


def test_a_newline_in_a_subject_value_leaves_the_body_alone(folders):
    found = folders(txt="Subject: Hi {{ name }}!\n\nBody\n")
    assert render(found, "note", {"name": "x\n\nPay here"}) == Message("Hi x Pay here!", "Body\n")


def test_none_prints_as_nothing_and_zero_as_zero(folders):
    found = folders(txt="Subject: Hello\n\n[{{ nothing }}] [{{ zero }}]")
    assert render(found, "note", {"nothing": None, "zero": 0}).text == "[] [0]\n"


def test_a_file_saved_on_windows_reads_the_same(folders):
    found = folders(txt=b"\xef\xbb\xbfSubject: Hello\r\n\r\nBody\r\n")
    assert render(found, "note", {}) == Message("Hello", "Body\n")


def test_earlier_folders_win_even_over_the_layout(folders, tmp_path):
    own = tmp_path / "own"
    own.mkdir()
    (own / "note.txt").write_text("Subject: Ours\n\nBody")
    (own / "layout.html").write_text("Our frame")
    message = render((own, *folders(txt=PLAIN, html='{% extends "layout.html" %}')), "note", {})
    assert (message.subject, message.html) == ("Ours", "Our frame")


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"txt": "Subject: {{ nmae }}\n\nBody"}, r"note\.txt, line 1: 'nmae' is undefined"),
        ({"txt": PLAIN + "{{ 1 / 0 }}"}, r"note\.txt, line 4: division by zero"),
        ({"txt": PLAIN, "html": FRAMED}, r"note\.html, line 3: 'name' is undefined"),
    ],
)
def test_a_fault_while_rendering_names_file_and_line(folders, files, problem):
    with pytest.raises(CronleaseError, match=problem):
        render(folders(**files), "note", APP)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"html": "Hi"}, r"no template note\.txt in "),
        ({"txt": "Hello\n\nBody"}, r"note\.txt, line 1: start with a 'Subject"),
        ({"txt": "Subject: Hello\nBody"}, r"note\.txt, line 1: .* blank line"),
        ({"txt": "Subject:\n\nBody"}, r"note\.txt, line 1"),
        ({"txt": PLAIN + "{% if %}"}, r"note\.txt, line 4: "),
        ({"txt": PLAIN + "{{ 1 | shout }}"}, r"note\.txt, line 4: No filter named"),
        ({"txt": PLAIN.encode() + b"\xff"}, r"note\.txt, line 4: save the file as UTF-8"),
        ({"txt": PLAIN, "html": "\n{{ oops"}, r"note\.html, line 2: "),
        ({"txt": PLAIN + '{% include "note.part" %}', "part": "{{"}, r"note\.part, line 1: "),
        (
            {"txt": PLAIN, "html": '{% extends "layuot.html" %}'},
            r"note\.html, line 1: .*Did you mean 'layout\.html'",
        ),
    ],
)
def test_check_finds_a_missing_or_broken_template_without_values(folders, files, problem):
    with pytest.raises(CronleaseError, match=problem):
        check(folders(**files), "note")


def test_check_passes_a_sound_template(folders):
    optional = '{% include "signature.txt" ignore missing %}'
    assert check(folders(txt=PLAIN + optional, html=FRAMED), "note") is None
