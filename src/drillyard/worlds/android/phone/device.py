"""The simulated phone as a device, and the check of its tasks."""

from drillyard.core.errors import TaskError
from drillyard.worlds.android.actions import Action, Invalid
from drillyard.worlds.android.device import Assignment, DeviceScore, share_met
from drillyard.worlds.android.phone.apps import APPS
from drillyard.worlds.android.phone.layout import HEIGHT, WIDTH
from drillyard.worlds.android.phone.settings_app import FACTORY
from drillyard.worlds.android.phone.system import Phone
from drillyard.worlds.android.screen import Screen
from drillyard.worlds.android.spec import Data, PhoneSpec


def switched_on(data: Data) -> Phone:
    """Settings that `data` leaves out are as from the factory."""
    return Phone(data | {key: record | data.get(key, {}) for key, record in FACTORY.items()}, APPS)


class SimulatedPhone:
    name = "simulated-phone"

    def __init__(self, spec: PhoneSpec) -> None:
        self.spec, self.phone = spec, switched_on(spec.data)
        self._answer: str | None = None

    async def start(self) -> Assignment:
        for text in self.spec.start:
            if not self.phone.tap_text(text):
                raise TaskError(f"The task's `start` taps {text!r}, which is not on that screen. Correct it.")
        self._before = dict(self.phone.data)
        return Assignment(self.spec.goal, self.spec.max_steps)

    async def observe(self, *, pixels: bool) -> Screen:
        page, widgets = self.phone.shown()
        png = None
        if pixels:
            from drillyard.worlds.android.phone.drawing import screenshot

            png = screenshot(self.phone)
        return Screen(WIDTH, HEIGHT, [widget.element for widget in widgets], page.title, png)

    async def act(self, action: Action) -> None:
        phone, point = self.phone, action.point
        match action.action_type:
            case "click" | "long_press" if point:
                phone.touch(*point, long=action.action_type == "long_press")
            case "double_tap" if point:
                phone.touch(*point)
                phone.touch(*point)
            case "input_text":
                if point:
                    phone.touch(*point)
                phone.write(action.text or "", clear=bool(action.clear_text))
                phone.enter()
            case "keyboard_enter":
                phone.enter()
            case "scroll" | "swipe":
                phone.drag(*action.drag(WIDTH, HEIGHT))
            case "navigate_back":
                phone.back()
            case "navigate_home":
                phone.home()
            case "open_app":
                if (app := (action.app_name or "").strip().title()) not in APPS:
                    raise Invalid(f"There is no such app. The apps are {', '.join(APPS)}.")
                phone.open(app)
            case "answer":
                self._answer = action.text

    async def score(self) -> DeviceScore:
        """The share of what was asked for that holds, or 0 if anything else has changed."""
        spec, before, after = self.spec, self._before, self.phone.data
        changed = {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}
        if others := sorted(changed - spec.changes.keys()):
            return DeviceScore(
                0.0, f"Side effect: {others[0]} went from {before.get(others[0])} to {after.get(others[0])}."
            )
        wanted = [(after.get(key) == r, f"{key} is {after.get(key)}, not {r}.") for key, r in spec.changes.items()]
        if spec.ends_in:
            wanted.append((self.phone.app == spec.ends_in, f"{self.phone.app} is in front, not {spec.ends_in}."))
        return share_met(wanted, self._answer, spec.answer)

    async def finish(self) -> None:
        """Each episode has a phone of its own, so there is nothing to undo."""
