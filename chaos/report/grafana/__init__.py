"""Dashboards and annotations, through Grafana's HTTP API."""
