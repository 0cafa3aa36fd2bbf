"""The profile's page, in Chromium."""

import json
import re

from test_reports import X, hostile_model

import onnxfuse
from support.programs import run

PROBE = """<script>
const column = (n) => [...body.rows].map((row) => row.cells[n].textContent);
const orders = [0, 1].map(() => (headings[2].firstChild.click(), column(2).map(Number)));
const circles = document.querySelectorAll("circle").length;
const requests = performance.getEntriesByType("resource").length;
const seen = { title: document.title, nodes: column(7), orders, circles, requests };
document.body.textContent = "SEEN " + [...new TextEncoder().encode(JSON.stringify(seen))];
</script>"""


def test_the_page_sorts_and_shows_names_as_text(tmp_path):
    page = tmp_path / "report.html"
    page.write_text(onnxfuse.Session(hostile_model()).profile(X).html() + PROBE, encoding="utf-8")
    flags = ["--headless", "--no-sandbox", f"--user-data-dir={tmp_path}", "--dump-dom"]
    codes = re.findall(r"SEEN ([\d,]+)", run("chromium", *flags, page.as_uri()))[0]
    seen = json.loads(bytes(map(int, codes.split(","))))
    assert (seen["title"], seen["circles"], seen["requests"]) == ("onnxfuse profile", 2, 0)
    assert all("</td><script>" in names for names in seen["nodes"])
    descending, ascending = seen["orders"]
    assert descending[::-1] == ascending == sorted(set(ascending))
