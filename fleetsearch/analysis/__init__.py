"""Audits, advice, reports and exports."""
