"""The report of a fit, and the index page of a batch."""

from html.parser import HTMLParser
from urllib.parse import unquote

import numpy as np
import pandas as pd

from bayesdif.present.pages import write_index


class Page(HTMLParser):
    """A page as a browser would read it."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.tables, self.headings, self.text, self.inside = [], [], [], "", ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        self.inside = self.inside if tag == "a" else tag
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")

    def handle_endtag(self, tag):
        self.inside = ""

    def handle_data(self, data):
        self.text += f" {data}"
        if self.inside in ("td", "th"):
            self.tables[-1][-1][-1] += data
        elif self.inside == "h2":
            self.headings.append(data)

    def table_with(self, column):
        header, *rows = next(table for table in self.tables if column in table[0])
        return pd.DataFrame(rows, columns=header)

    def attribute(self, name):
        return [attrs[name] for _, attrs in self.tags if name in attrs]


def test_index_links_to_the_reports_that_exist(tmp_path):
    folders = ["jobs/a b#1", "javascript:x", "jobs/failed", None]
    for folder in [*folders[:2], "."]:
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "report.html").write_text("")
    status = pd.DataFrame(
        {
            "form": ["a b#1", "<script>", "3", "4"],
            "status": ["done", "done", "failed", "failed"],
            "cause": ["", None, "No item <b>varies</b>.", "Lost."],
            "flagged": [2, 0, np.nan, np.nan],
            "folder": folders,
        }
    )
    write_index(status, tmp_path / "index.html")
    page = Page(tmp_path / "index.html")
    jobs = page.table_with("form")
    assert "4 jobs: 2 done, 2 failed." in page.text
    assert list(jobs["form"]) == list(status["form"]) and jobs["cause"][2] == status["cause"][2]
    assert list(jobs["flagged"]) == ["2", "0", "", ""]
    assert list(map(unquote, page.attribute("href"))) == [f"./{f}/report.html" for f in folders[:2]]
    assert not {"script", "b"} & {tag for tag, _ in page.tags}
