from dashboards.source.render import HOME, rendered

for name, text in rendered().items():
    (HOME / name).write_text(text)
