import io
import os
from types import SimpleNamespace

from handset import Handset

from android_world.env.android_world_controller import config_classes


class State:
    def __init__(self, handset):
        self.handset = handset
        self.ui_elements = [
            SimpleNamespace(
                text=element.detail if element.role == "field" else element.text,
                content_description=None if element.role == "field" else element.detail,
                hint_text=element.text,
                resource_name=None,
                bbox_pixels=SimpleNamespace(
                    **dict(zip(("x_min", "y_min", "x_max", "y_max"), element.box, strict=True))
                ),
                is_checkable=element.role == "switch",
                is_checked=element.checked,
                is_clickable=element.role == "button",
                is_editable=element.role == "field",
                is_focused=element.focused,
                is_scrollable=element.role == "list",
                is_visible=True,
            )
            for element in handset.elements()
        ]

    @property
    def pixels(self):
        from PIL import Image

        image = Image.open(io.BytesIO(self.handset.png()))
        interface = {"shape": (image.height, image.width, 3), "typestr": "|u1", "version": 3}
        return type("Array", (bytes,), {"__array_interface__": interface})(image.tobytes())


class Env:
    logical_screen_size, interaction_cache = (360, 800), ""

    def __init__(self):
        self.controller = self.handset = Handset()

    def note(self, event):
        with open(os.environ.get("STANDIN_LOG", os.devnull), "a") as log:
            print(event, file=log)

    def reset(self, go_home):
        self.interaction_cache = ""
        self.handset.phone.home()

    def get_state(self, wait_to_stabilize):
        return State(self.handset)

    def hide_automation_ui(self):
        pass

    def close(self):
        pass


def load_and_setup_env(console_port, emulator_setup, adb_path, grpc_port):
    env = Env()
    env.note(f"connect:{config_classes.AdbControllerConfig()}")
    return env
