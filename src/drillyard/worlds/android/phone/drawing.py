"""Draws the phone's screen to a PNG. The font comes with Pillow, so pictures do not depend on the machine's fonts."""

import io
import zlib
from functools import cache, lru_cache
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from drillyard.worlds.android.phone.icons import app_icon
from drillyard.worlds.android.phone.layout import HEIGHT, ROW, ROWS, TOP, WIDTH, Page, Widget, dialog_box
from drillyard.worlds.android.phone.system import Phone
from drillyard.worlds.android.screen import Box

_SMOOTH = 3  # shapes are drawn this many times larger and scaled down
_AVATARS = ("#c5523f", "#b0731a", "#3f8a4f", "#2b8591", "#4a68c2", "#8a55b5", "#b8497d")


class _Theme(NamedTuple):
    back: str
    card: str
    text: str
    faint: str
    accent: str
    tint: str


_LIGHT = _Theme("#fbfaff", "#e9ebf4", "#1a1b20", "#5c5f6a", "#2f5cc4", "#d8e2ff")
_DARK = _Theme("#121318", "#292b33", "#e4e3ea", "#a9acb8", "#aec6ff", "#2c4478")


def screenshot(phone: Phone) -> bytes:
    theme = _DARK if phone.data["settings/Display"]["Dark theme"] == "on" else _LIGHT
    page, widgets = phone.shown()
    below = phone.behind_dialogs() if page.kind == "dialog" else phone
    canvas = _Canvas(theme, below)
    if page.kind == "dialog":
        canvas.dialog(page, widgets)
    buffer = io.BytesIO()
    canvas.image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@lru_cache(maxsize=4096)
def _fitted(text: str, size: int, width: int, lines: int) -> tuple[str, ...]:
    """Wrapped at spaces into so many lines, the last of them cut short if need be."""
    font, text = _font(size), " ".join(text[:300].split())
    if font.getlength(text) <= width:
        return (text,)
    end = 1
    while font.getlength(text[: end + 1] + "..." * (lines == 1)) <= width:
        end += 1
    if lines == 1:
        return (text[:end] + "...",)
    end = text.rfind(" ", 1, end + 1) if " " in text[1 : end + 1] else end
    return text[:end], *_fitted(text[end:], size, width, lines - 1)


@lru_cache(maxsize=4096)
def _lettering(text: str, size: int) -> Image.Image:
    mask = Image.new("L", (int(_font(size).getlength(text)) + 2, size * 3 // 2))
    ImageDraw.Draw(mask).text((0, 0), text, 255, _font(size))
    return mask


@lru_cache(maxsize=256)
def _rounded(width: int, height: int, radius: int, outline: int) -> Image.Image:
    mask = Image.new("L", (width * _SMOOTH, height * _SMOOTH))
    box = 0, 0, mask.width - 1, mask.height - 1
    ImageDraw.Draw(mask).rounded_rectangle(box, radius * _SMOOTH, None if outline else 255, 255, outline * _SMOOTH)
    return mask.reduce(_SMOOTH)


@cache
def _wallpaper() -> Image.Image:
    fade = Image.linear_gradient("L").resize((WIDTH, HEIGHT))
    return Image.composite(Image.new("RGB", fade.size, "#7d4f9b"), Image.new("RGB", fade.size, "#16346e"), fade)


class _Canvas:
    def __init__(self, theme: _Theme, phone: Phone) -> None:
        page, widgets = phone.shown()
        launcher = page.kind == "launcher"
        self.theme = theme
        self.image = _wallpaper().copy() if launcher else Image.new("RGB", (WIDTH, HEIGHT), theme.back)
        self.pen = ImageDraw.Draw(self.image)
        self._avatars = page.title in ("Contacts", "Messages", "Files", "Settings", "Notes") and len(phone.stack) == 2
        self._rows = len(page.rows), phone.frame.first_row
        self._bars("white" if launcher else theme.text, phone)
        if launcher:
            self.text("15:34", WIDTH // 2, 130, 72, "white", centred=True)
            self.text("Sunday, 15 October", WIDTH // 2, 218, 17, "white", centred=True)
        elif len(phone.stack) > 2:
            self.pen.line([(38, 61), (20, 61), (28, 53), (20, 61), (28, 69)], theme.text, 2)
            self.text(page.title, 58, 47, 22, theme.text, width=286)
        else:
            self.text(page.title, 20, 44, 26, theme.text)
        for widget in widgets:
            self._widget(widget)

    def dialog(self, page: Page, widgets: list[Widget]) -> None:
        self.image.paste(self.image.point([value * 5 // 9 for value in range(256)] * 3))
        self._avatars, box = False, dialog_box(page)
        self.shape(box, 26, self.theme.back)
        self.text(page.title, box[0] + 20, box[1] + 22, 21, self.theme.text, width=264)
        for widget in widgets:
            self._widget(widget)

    def text(
        self,
        text: str,
        x: int,
        y: int,
        size: int,
        colour: str,
        *,
        width: int = 320,
        lines: int = 1,
        centred: bool = False,
    ) -> None:
        for number, line in enumerate(_fitted(text, size, width, lines)):
            mask = _lettering(line, size)
            self.image.paste(colour, (x - mask.width // 2 * centred, y + number * (size + 3)), mask)

    def shape(self, box: Box, radius: int, colour: str, outline: int = 0) -> None:
        self.image.paste(colour, box[:2], _rounded(box[2] - box[0], box[3] - box[1], radius, outline))

    def disc(self, x: int, y: int, radius: int, colour: str, outline: int = 0) -> None:
        self.shape((x - radius, y - radius, x + radius, y + radius), radius, colour, outline)

    def _bars(self, colour: str, phone: Phone) -> None:
        network = phone.data["settings/Network"]
        self.text("15:34", 20, 8, 13, colour)
        self.disc(WIDTH // 2, 16, 7, "black")
        self.shape((332, 10, 340, 24), 2, colour)
        if network["Airplane mode"] == "off":
            self.pen.polygon([(310, 23), (323, 23), (323, 10)], colour)
        if network["Wi-Fi"] == "on":
            self.pen.pieslice((284, 10, 310, 36), 228, 312, colour)
        self.shape((130, 784, 230, 788), 2, colour)

    def _widget(self, widget: Widget) -> None:
        theme, (left, top, right, bottom) = self.theme, widget.box
        x, y = (left + right) // 2, (top + bottom) // 2
        match widget.style:
            case "icon":
                icon = app_icon(widget.text)
                self.image.paste(icon, (x - icon.width // 2, top + 8), icon)
                self.text(widget.text, x, top + 74, 14, "white", centred=True)
            case "row" | "label" | "switch" | "radio":
                self._row(widget)
            case "field":
                box = left + 16, top + 9, right - 16, bottom - 5
                self.shape(box, 10, theme.accent if widget.focused else theme.faint, 1 + widget.focused)
                if widget.detail or widget.focused:
                    self.pen.rectangle(
                        (left + 26, top + 7, left + 32 + _lettering(widget.text, 12).width, top + 12), theme.back
                    )
                    self.text(widget.text, left + 30, top + 1, 12, theme.accent if widget.focused else theme.faint)
                colour = theme.text if widget.detail else theme.faint
                hint = "|" if widget.focused else widget.text
                self.text(widget.detail or hint, left + 30, y - 8, 16, colour, width=right - left - 56)
            case "button":
                main = widget.text in ("Save", "Send")
                self.shape((left + 4, y - 20, right - 4, y + 20), 20, theme.accent if main else theme.tint)
                self.text(widget.text, x, y - 9, 15, theme.back if main else theme.text, centred=True)
            case "fab":
                self.shape(widget.box, 16, theme.tint)
                self.text("+", left + 16, y - 17, 26, theme.text)
                self.text(widget.text, left + 42, y - 10, 16, theme.text)
            case "sent" | "received":
                lines = _fitted(widget.text, 15, 250, 2)
                width = max(_lettering(line, 15).width for line in lines) + 28
                start, half = right - 14 - width if widget.style == "sent" else left + 14, 10 + 9 * len(lines)
                self.shape(
                    (start, y - half, start + width, y + half), 18, theme.tint if widget.style == "sent" else theme.card
                )
                self.text(widget.text, start + 14, y - half + 9, 15, theme.text, width=250, lines=2)
            case "toast":
                self.shape(widget.box, 22, theme.text)
                self.text(widget.text, x, y - 9, 14, theme.back, width=276, centred=True)
            case "list":
                (count, first), track = self._rows, ROWS * ROW
                self.shape(
                    (353, TOP + track * first // count, 357, TOP + track * (first + ROWS) // count), 2, theme.faint
                )

    def _row(self, widget: Widget) -> None:
        theme, (left, top, right, bottom) = self.theme, widget.box
        x, y, end = left + 20, (top + bottom) // 2, right - 20
        if widget.style == "radio":
            self.disc(x + 10, y, 10, theme.accent if widget.checked else theme.faint, 2)
            if widget.checked:
                self.disc(x + 10, y, 5, theme.accent)
            x += 38
        elif widget.style == "switch":
            end -= 60
            self.shape((end + 10, y - 15, end + 60, y + 15), 15, theme.accent if widget.checked else theme.card)
            self.disc(*((end + 45, y, 11, theme.back) if widget.checked else (end + 25, y, 8, theme.faint)))
        elif self._avatars:
            self.disc(x + 20, y, 20, _AVATARS[zlib.crc32(widget.text.encode()) % len(_AVATARS)])
            self.text(widget.text[:1].upper(), x + 21, y - 12, 19, "white", centred=True)
            x += 54
        self.text(widget.text, x, y - (21 if widget.detail else 11), 17, theme.text, width=end - x)
        if widget.detail:
            self.text(widget.detail, x, y + 2, 14, theme.faint, width=end - x, lines=1 + (widget.style == "label"))
