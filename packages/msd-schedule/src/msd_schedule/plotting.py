"""A calendar as a picture, with no plotting library."""

from html import escape

import torch

from msd_schedule.calendars import Calendar

WIDTH, HEIGHT = 320, 220
LEFT, TOP, RIGHT, BOTTOM = 44, 28, 308, 186
MOST_LINES = 24


def plot_calendar(calendar: Calendar, title: str = "") -> str:
    """An SVG with a line for each distinct schedule, or 24 of them. Red ones are the least noisy, and blue the most."""
    table = calendar.sigma.detach().reshape(calendar.steps + 1, -1).T.float().cpu()
    areas, kind = table.double().sum(1).unique(return_inverse=True)
    example = torch.zeros(len(areas), dtype=torch.int64).scatter(0, kind, torch.arange(len(kind)))
    lines = table[example[torch.linspace(0, len(areas) - 1, min(len(areas), MOST_LINES)).round().long()]].tolist()
    parts = [f'<path d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}" fill="none" stroke="#888"/>']
    for index, levels in enumerate(lines):
        points = " ".join(
            f"{LEFT + (RIGHT - LEFT) * step / calendar.steps:.1f},{BOTTOM - (BOTTOM - TOP) * sigma:.1f}"
            for step, sigma in enumerate(levels)
        )
        blue = index / (len(lines) - 1) if len(lines) > 1 else 1
        colour = f"rgb({round(215 - 185 * blue)},{round(50 + 50 * blue)},{round(40 + 180 * blue)})"
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
    labels = [(WIDTH // 2, 16, title), (22, TOP + 4, "σ = 1"), (22, BOTTOM + 4, "σ = 0")]
    labels += [
        (LEFT, BOTTOM + 18, "0"),
        ((LEFT + RIGHT) // 2, BOTTOM + 18, "step"),
        (RIGHT - 4, BOTTOM + 18, f"{calendar.steps}"),
    ]
    parts += [f'<text x="{x}" y="{y}">{escape(text)}</text>' for x, y, text in labels]
    size = f'width="{WIDTH}" height="{HEIGHT}"'
    style = 'font-family="sans-serif" font-size="12" text-anchor="middle"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}><rect {size} fill="white"/>{"".join(parts)}</svg>'
    # In ASCII, it can be written in any system's default encoding.
    return svg.encode("ascii", "xmlcharrefreplace").decode()
