"""Writes report.html, and the tables and figures for papers."""
