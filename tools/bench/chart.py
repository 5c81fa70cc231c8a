"""Draws the CPU time of each converter on each model, as SVG."""

from measurements import Results

_SERIES = {  # label: file format, key among its costs, colour
    "floor": ("h5", "floor", "#9aa0a6"),
    "kcc to Barracuda": ("h5", "barracuda", "#0072b2"),
    "kcc to ONNX": ("h5", "onnx", "#56b4e9"),
    "tf2onnx": ("h5", "tf2onnx", "#e69f00"),
    "Keras export": ("keras", "Keras export", "#d55e00"),
}
_WIDTH, _LEFT, _RIGHT, _TOP, _BAR, _GAP = 760, 130, 50, 58, 11, 12


def cpu_chart(results: Results) -> str:
    groups = {
        name: [
            (cost.cpu, colour)
            for suffix, key, colour in _SERIES.values()
            if (cost := results.costs.get((name, suffix), {}).get(key)) and not cost.status
        ]
        for name, _ in results.costs
    }
    drawn = {colour for bars in groups.values() for _, colour in bars}
    legend = {label: colour for label, (_, _, colour) in _SERIES.items() if colour in drawn}
    longest = max((seconds for bars in groups.values() for seconds, _ in bars), default=1)
    parts = ['<text x="12" y="22" font-size="14">CPU seconds to convert one model</text>']
    for index, (label, colour) in enumerate(legend.items()):
        x = _LEFT + 122 * index
        parts.append(f'<rect x="{x}" y="34" width="10" height="10" fill="{colour}"/>')
        parts.append(f'<text x="{x + 14}" y="43">{label}</text>')
    y = _TOP
    for name, bars in groups.items():
        middle = y + _BAR * len(bars) // 2 + 4
        parts.append(f'<text x="{_LEFT - 8}" y="{middle}" text-anchor="end">{name}</text>')
        for seconds, colour in bars:
            length = (_WIDTH - _LEFT - _RIGHT) * seconds / longest
            parts += [
                f'<rect x="{_LEFT}" y="{y}" width="{length:.1f}" height="{_BAR - 1}" '
                f'fill="{colour}"/>',
                f'<text x="{_LEFT + length + 4:.1f}" y="{y + 9}" font-size="10">'
                f"{seconds:.2f}</text>",
            ]
            y += _BAR
        y += _GAP
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" '
        f'viewBox="0 0 {_WIDTH} {y}" font-family="sans-serif" font-size="12" fill="#202124">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
