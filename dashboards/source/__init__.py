"""The code behind dashboards/*.json. `make dashboards` writes them anew."""
