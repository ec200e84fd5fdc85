import os

# `app` reads this when it is imported.
os.environ["DATABASE_URL"] = "sqlite://"
