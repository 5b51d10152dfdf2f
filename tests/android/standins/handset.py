"""The simulated phone behind the programs of an Android shell."""

from xml.sax.saxutils import quoteattr

from drillyard.worlds.android.phone.apps import APPS
from drillyard.worlds.android.phone.device import switched_on

SETTINGS = {"wifi_on": "Wi-Fi", "bluetooth_on": "Bluetooth"}
PACKAGES = {f"com.android.{app.lower()}": app for app in APPS}


class Handset:
    def __init__(self):
        self.phone, self.files, self.calls, self.selected = switched_on({}), {}, [], False

    def elements(self):
        return [widget.element for widget in self.phone.shown()[1]]

    def png(self):
        from drillyard.worlds.android.phone.drawing import screenshot

        return screenshot(self.phone)

    def run(self, words):
        """A program's exit status and output."""
        self.calls.append(words)
        phone, output = self.phone, ""
        match words:
            case ["getprop", "sys.boot_completed"]:
                output = "1\n"
            case ["screencap", "-p"]:
                return 0, self.png()
            case ["uiautomator", "dump", path]:
                self.files[path], output = self._tree(), f"UI hierchary dumped to: {path}\n"
            case ["cat", path]:
                output = self.files[path]
            case ["rm", "-f", path]:
                self.files.pop(path, None)
            case ["pm", "list", "packages"]:
                output = "".join(f"package:{package}\n" for package in PACKAGES)
            case ["monkey", "-p", package, *_] if package in PACKAGES:
                phone.open(PACKAGES[package])
            case ["settings", "get", "global", name]:
                output = f"{int(phone.data['settings/Network'][SETTINGS[name]] == 'on')}\n"
            case ["settings", "put", "global", name, value]:
                phone.update("settings/Network", SETTINGS[name], "on" if value == "1" else "off")
            case ["input", *rest]:
                self._input(rest)
            case ["sleep", _]:
                pass
            case _:
                return 127, f"{words[0]}: inaccessible or not found\n".encode()
        return 0, output.encode()

    def _input(self, words):
        phone = self.phone
        match words:
            case ["tap", x, y]:
                phone.touch(int(x), int(y))
            case ["swipe", x, y, end_x, end_y, _] if (x, y) == (end_x, end_y):
                phone.touch(int(x), int(y), long=True)
            case ["swipe", *numbers]:
                phone.drag(*map(int, numbers[:4]))
            case ["text", text]:
                phone.write(text.replace("%s", " "))
            case ["keycombination", "KEYCODE_CTRL_LEFT", "KEYCODE_A"]:
                self.selected = True
            case ["keyevent", "KEYCODE_DEL"]:
                phone.write("", clear=self.selected)
                self.selected = False
            case ["keyevent", key]:
                {"KEYCODE_ENTER": phone.enter, "KEYCODE_BACK": phone.back, "KEYCODE_HOME": phone.home}[key]()
            case _:
                raise ValueError(words)

    def _tree(self):
        nodes = []
        for element in self.elements():
            field = element.role == "field"
            fields = {
                "class": "android.widget.EditText" if field else "android.widget.TextView",
                "text": element.detail if field else element.text,
                "content-desc": element.text if field else element.detail,
                "bounds": "[{},{}][{},{}]".format(*element.box),
                "clickable": str(element.role == "button").lower(),
                "checkable": str(element.role == "switch").lower(),
                "scrollable": str(element.role == "list").lower(),
                "checked": str(bool(element.checked)).lower(),
                "focused": str(element.focused).lower(),
            }
            nodes.append(f"<node {' '.join(f'{name}={quoteattr(value)}' for name, value in fields.items())} />")
        frame = f'<node class="android.widget.FrameLayout" text="" bounds="[0,0][360,800]">{"".join(nodes)}</node>'
        return f"<?xml version='1.0' encoding='UTF-8' standalone='yes' ?><hierarchy rotation=\"0\">{frame}</hierarchy>"
