"""Reads pages as a visitor would."""

import html
import re


def text(response):
    body = re.sub(r"(?s)<head>.*</head>", "", response.text)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def targets(response, path):
    """The addresses of the links and forms that lead to a path."""
    found = re.findall(r'(?:href|action)="([^"]*)"', response.text)
    return [html.unescape(url) for url in found if url.partition("?")[0] == path]
