"""Reads the output of `uiautomator dump`."""

import re
from xml.etree import ElementTree

from drillyard.core.errors import FaultError
from drillyard.worlds.android.screen import Element, element_of


def elements_of(dump: str, width: int, height: int) -> list[Element]:
    start, end = dump.find("<hierarchy"), dump.rfind("</hierarchy>")
    if not 0 <= start < end:
        raise FaultError(f"uiautomator gave no tree: {dump.strip()[:200]}")
    try:
        # Android writes control characters as references, which XML forbids.
        root = ElementTree.fromstring(re.sub(r"&#(?:[0-8]|1[124-9]|2\d|3[01]);", " ", dump[start:end]) + "</hierarchy>")
    except ElementTree.ParseError as error:
        raise FaultError(f"uiautomator's tree is not XML: {error}") from None
    found = (_element(node.attrib, width, height) for node in root.iter("node"))
    return [element for element in found if element]


def _element(node: dict[str, str], width: int, height: int) -> Element | None:
    box = [int(number) for number in re.findall(r"-?\d{1,9}", node.get("bounds", ""))]
    flags = {
        f"is_{name}": node.get(name) == "true"
        for name in ("checkable", "checked", "clickable", "focused", "scrollable")
    }
    texts = {
        "text": node.get("text"),
        "content_description": node.get("content-desc"),
        "hint_text": node.get("hint"),
        "resource_name": node.get("resource-id"),
    }
    editable = re.search("EditText|AutoCompleteTextView", node.get("class", "")) is not None
    return element_of({**flags, **texts, "is_editable": editable, "box": box}, width, height)
