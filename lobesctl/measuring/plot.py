"""The results of a load as an SVG: a row of charts for each lane."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape

from lobesctl.measuring.load import Level, Spread

WIDTH, HEIGHT, MARGIN = 320, 220, 36
COLOURS = ("#4477aa", "#ee7733")
Series = Mapping[str, Sequence[float | None]]


def plot(lanes: Mapping[str, Sequence[Level]]) -> str:
    parts = []
    for row, (lane, levels) in enumerate(lanes.items()):
        for column, (title, series) in enumerate(_charts(levels).items()):
            chart = "".join(_chart(f"{lane}: {title}", [each.concurrency for each in levels], series))
            parts.append(f'<g transform="translate({column * WIDTH} {row * HEIGHT})">{chart}</g>')
    size = f'width="{3 * WIDTH}" height="{len(lanes) * HEIGHT}"'
    style = 'font-family="sans-serif" font-size="11" text-anchor="middle"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}><rect {size} fill="#fff"/>{"".join(parts)}</svg>\n'


def _charts(levels: Sequence[Level]) -> dict[str, Series]:
    def both(spreads: list[Spread | None]) -> Series:
        return {name: [getattr(each, name, None) for each in spreads] for name in ("p50", "p95")}

    first = both([each.first_token_ms for each in levels])
    if not any(each.tokens_per_second for each in levels):
        return {"requests a second": {"": [each.requests_per_second for each in levels]}, "reply, ms": first}
    return {
        "tokens a second": {"": [each.tokens_per_second for each in levels]},
        "first token, ms": first,
        "between tokens, ms": both([each.between_tokens_ms for each in levels]),
    }


def _chart(title: str, steps: Sequence[int], series: Series) -> Iterator[str]:
    top = max((value for values in series.values() for value in values if value), default=1)
    floor, pitch = HEIGHT - MARGIN, (WIDTH - MARGIN) / len(steps)
    bar = 0.8 * pitch / len(series)
    keys = "".join(f' <tspan fill="{colour}">{name}</tspan>' for name, colour in zip(series, COLOURS, strict=False))
    yield f'<text x="{WIDTH / 2}" y="18" font-weight="bold">{escape(title)}{keys}</text>'
    yield f'<text x="{WIDTH / 2}" y="{floor + 28}" fill="#666">requests at once</text>'
    for index, step in enumerate(steps):
        middle = MARGIN / 2 + (index + 0.5) * pitch
        yield f'<text x="{middle:.0f}" y="{floor + 14}">{step}</text>'
        for place, values in enumerate(series.values()):
            if (value := values[index]) is not None:
                x, height = middle - 0.4 * pitch + place * bar, value / top * (floor - 44)
                where = f'x="{x:.0f}" y="{floor - height:.1f}" width="{bar - 2:.0f}" height="{height:.1f}"'
                yield f'<rect {where} fill="{COLOURS[place]}"/>'
                label = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
                yield f'<text x="{x + bar / 2:.0f}" y="{floor - height - 4:.0f}">{label}</text>'
