"""Surveys that check the methods and the judge against people."""
