"""HTML, read back as its elements and its text."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.elements, self.rows, self.text = [], [], ""
        self._in_cell = False
        self.feed(markup)

    @property
    def tags(self):
        return [tag for tag, _ in self.elements]

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data
