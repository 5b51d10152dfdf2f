"""What fills a phone. The names are made up, and the numbers are in a range kept for fiction."""

FIRST_NAMES = (
    *("Ada", "Bo", "Carmen", "Dev", "Elif", "Femi", "Greta", "Hugo", "Ines", "Jun", "Kofi", "Lena", "Mateo"),
    *("Nia", "Omar", "Priya", "Quinn", "Rosa", "Sven", "Tara", "Umar", "Vera", "Wen", "Yara", "Zane"),
)
LAST_NAMES = ("Alder", "Brook", "Costa", "Diaz", "Eze", "Fox", "Gill", "Holm", "Ito", "Khan", "Lund", "Moss", "Park")
NUMBERS = tuple(f"{area}55501{line:02}" for area in (202, 312, 415, 617) for line in range(100))
LABELS = ("Gym", "Work", "School", "Train", "Lunch", "Medicine", "Walk", "Meeting", "Flight", "Laundry", "Yoga", "Nap")
TIMES = tuple(f"{hour:02}:{minute:02}" for hour in range(5, 23) for minute in (0, 15, 30, 45))
TITLES = (
    *("Books", "Budget", "Camping", "Chores", "Films", "Garden", "Gifts", "Groceries", "Holiday", "Ideas"),
    *("Packing", "Party", "Recipes", "Repairs", "Shopping", "Travel", "Weekend", "Workshop"),
)
THINGS = ("bread", "stamps", "paint", "lemons", "batteries", "tickets", "candles", "rice", "tape", "seeds", "soap")
PLACES = ("library", "station", "market", "harbour", "museum", "bakery", "park", "office")
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
STEMS = (
    *("agenda", "archive", "budget", "contract", "draft", "invoice", "lease", "letter", "manual", "map", "menu"),
    *("notes", "plan", "poster", "receipt", "report", "scan", "sketch", "summary", "ticket"),
)
EXTENSIONS = {"Documents": "pdf", "Downloads": "zip", "Music": "mp3", "Pictures": "jpg"}
