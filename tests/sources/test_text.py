import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.support import examples
from touchup_pipeline.sources.text import clean_text


@pytest.mark.parametrize(
    ("scraped", "clean"),
    [
        ('<span class="a-size-medium a-color-secondary"', ""),
        (' Magazines" />', ""),
        ('Good part <a href="/gp/pro', "Good part"),
        ("<b>W</b>ord, <i>Time</i>.", "Word, Time."),
        ("<ul><li>one</li><li>two</li></ul>three<BR>four", "one two three four"),
        ("<script>if (a < b) go()</script>Kite<style>p {margin: 0}</style><!-- x -->", "Kite"),
        ("Kite<script>never closed", "Kite"),
        ("<textarea><b>bold</b></textarea>", "bold"),
        ("&lt;p&gt;Twice &amp;amp; over&lt;/p&gt;", "Twice & over"),
        ("It&#x92;s&nbsp;caf&eacute;&#xFFFD;", "It’s café"),
        (
            "AT&T, R&D; 3 < 4 > 2 for ages <three and up",
            "AT&T, R&D; 3 < 4 > 2 for ages <three and up",
        ),
        ("\nvar aPageStart = (new Date()).getTime();\nvar ue_t0=ue_t0||+new Date();", ""),
        ("P.when('A').execute(function(A) { A.go(); });", ""),
        ("Soft. #productDescription .aplus { color:#333; margin: 0 } Warm.", "Soft. Warm."),
        ("The set {1, 2} of f(x) = 2", "The set {1, 2} of f(x) = 2"),
        ("Pack {color: red} of two", "Pack {color: red} of two"),
        ("a\x00b\t\r\n c", "a b c"),
        ("&#" + "9" * 5000 + ";x", "x"),
        (None, ""),
    ],
    ids=lambda text: repr(text)[:30],
)
def test_clean_text(scraped, clean):
    assert clean_text([scraped]).to_list() == [clean]


WORDS = st.text("abcé.,'\"", min_size=1, max_size=6)
WRAPS = st.sampled_from(
    ["{}", "<b>{}</b>", '<a href="x?a=1&b=2" title="a>b">{}</a>', "<p>{}", "{}<script>x<y</script>"]
)


@examples(150)
@given(st.lists(st.tuples(WORDS, WRAPS), max_size=6), st.integers(0, 2))
def test_the_words_survive_and_nothing_else(parts, escapings):
    markup = " ".join(wrap.format(html.escape(word)) for word, wrap in parts)
    for _ in range(escapings):
        markup = html.escape(markup)
    assert clean_text([markup])[0] == " ".join(word for word, _ in parts)


@examples(200)
@given(st.lists(st.sampled_from([*'<>&;/"= #{}:', "b", "amp", "lt", "script", "br", "div", "!--"])))
def test_no_tag_or_entity_survives_a_jumble(pieces):
    assert not re.search(r"</[a-z]+>|<br>|&amp;|&lt;", clean_text(["".join(pieces)])[0])
