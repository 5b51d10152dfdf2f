"""The launcher's icons: white shapes on a coloured disc, drawn on a square of 240 and scaled down."""

import math
from functools import cache

from PIL import Image, ImageDraw

_COLOURS = {
    "Settings": "#5f6b7a",
    "Contacts": "#2f6fde",
    "Messages": "#1e9e63",
    "Files": "#e08a1e",
    "Notes": "#d9534a",
    "Clock": "#4b4fc4",
}


@cache
def app_icon(app: str) -> Image.Image:
    colour = _COLOURS[app]
    image = Image.new("RGBA", (240, 240), colour + "00")
    pen = ImageDraw.Draw(image)
    pen.ellipse((0, 0, 239, 239), colour)
    match app:
        case "Settings":
            for tooth in range(4):
                dx, dy = 70 * math.cos(tooth * math.pi / 4), 70 * math.sin(tooth * math.pi / 4)
                pen.line((120 - dx, 120 - dy, 120 + dx, 120 + dy), "white", 28)
            pen.ellipse((68, 68, 172, 172), "white")
            pen.ellipse((96, 96, 144, 144), colour)
        case "Contacts":
            pen.ellipse((90, 54, 150, 114), "white")
            pen.pieslice((60, 126, 180, 230), 180, 360, "white")
        case "Messages":
            pen.rounded_rectangle((56, 66, 184, 158), 24, "white")
            pen.polygon([(76, 150), (76, 190), (118, 150)], "white")
        case "Files":
            pen.rounded_rectangle((56, 68, 120, 110), 10, "white")
            pen.rounded_rectangle((56, 86, 184, 172), 12, "white")
        case "Notes":
            pen.rounded_rectangle((70, 56, 170, 184), 12, "white")
            for y in (92, 120, 148):
                pen.line((88, y, 152, y), colour, 9)
        case "Clock":
            pen.ellipse((50, 50, 190, 190), "white")
            pen.line([(120, 74), (120, 122), (152, 142)], colour, 11, joint="curve")
    return image.reduce(4)
