import pytest

from tests.support import NUDGE, add_stalled_users, all_rows

FORM = "application/x-www-form-urlencoded"
MULTIPART = (
    b'--edge\r\nContent-Disposition: form-data; name="List-Unsubscribe"\r\n\r\n'
    b"One-Click\r\n--edge--\r\n"
)


@pytest.fixture
def link(cron, inbox):
    add_stalled_users(cron)
    cron.run(NUDGE)
    return inbox[0].unsubscribe_url.removeprefix(cron.environment["PUBLIC_URL"])


def lists_left(cron):
    return [row["list"] for row in cron.sql("SELECT list FROM cronlease.suppressions")]


def test_opening_the_link_shows_a_button_and_changes_nothing(cron, api, link):
    before = all_rows(cron)
    page = api("GET", link + "?List-Unsubscribe=One-Click", secret=False)
    assert (page.status_code, b'<form method="post">' in page.body) == (200, True)
    assert b"user1" not in page.body
    assert api("HEAD", link, secret=False).status_code == 200
    assert all_rows(cron) == before


@pytest.mark.parametrize(
    ("content_type", "body"),
    [(FORM, b"List-Unsubscribe=One-Click"), ("multipart/form-data; boundary=edge", MULTIPART)],
)
def test_one_click_in_either_encoding_stops_mail_to_that_address(
    cron, api, link, content_type, body
):
    for _ in range(2):
        page = api("POST", link, body, {"content-type": content_type}, secret=False)
        assert (page.status_code, b"You are unsubscribed" in page.body) == (200, True)
    assert lists_left(cron) == ["onboarding"]
    add_stalled_users(cron)
    cron.sql("UPDATE users SET email = ' USER1@example.com' WHERE id = 2")
    assert cron.run(NUDGE).sent == 0


def test_the_second_button_leaves_every_list(cron, api, link):
    api("POST", link, b"scope=all", {"content-type": FORM}, secret=False)
    assert lists_left(cron) == ["*"]


def test_a_link_outlives_the_secret_and_works_from_any_address(cron, api, link):
    cron.configure(CRON_SECRET="a-brand-new-secret-value", CRON_ALLOWED_IPS="203.0.113.7")
    assert api("POST", link, secret=False).status_code == 200


def test_a_forged_token_is_404_and_changes_nothing(cron, api, link):
    folder, _, token = link.rpartition("/")
    altered = [
        token[:place] + ("B" if letter == "A" else "A") + token[place + 1 :]
        for place, letter in enumerate(token[:-1])
    ]
    for forged in (
        *altered,
        token[:-4],
        token + "AAAA",
        "preview",
        "%00",
        "é.é",
        "a." + "A" * 9000,
    ):
        page = api("POST", f"{folder}/{forged}", secret=False)
        assert (page.status_code, b"not valid" in page.body) == (404, True), forged
    assert lists_left(cron) == []


def test_an_oversized_body_is_refused(cron, api, link):
    assert api("POST", link, b"x" * 70_000, secret=False).status_code == 413
    assert lists_left(cron) == []


def test_the_apps_name_stays_text(cron, api, link):
    cron.configure(APP_NAME="<script>alert(1)</script>")
    assert b"<script>" not in api("GET", link, secret=False).body


def test_a_recipient_is_told_to_try_again_and_nothing_of_the_database(cron, api, link, tmp_path):
    cron.configure(DATABASE_URL=f"postgresql:///app?host={tmp_path}")
    page = api("POST", link, secret=False)
    assert (page.status_code, b"Try again" in page.body) == (503, True)
    assert b"database" not in page.body.lower()
