"""Put findings into words: text, HTML, JSON and Markdown."""
