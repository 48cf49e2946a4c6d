"""The look of the page, and the part of it that a notebook shares."""

# Scoped, and in the host's own text colour, so that it suits any notebook's theme.
CARDS = """
.envdiff { --rule: rgba(128, 136, 150, .22); --muted: #737c8c; font-variant-numeric: tabular-nums }
.envdiff section { margin: 0 0 16px }
.envdiff h2 { margin: 0 0 8px; font-size: 15px; font-weight: 600; overflow-wrap: anywhere }
.envdiff p { margin: 4px 0 }
.envdiff .note, .envdiff dt { color: var(--muted); font-size: 12.5px; font-weight: 400; float: none; width: auto }
.envdiff .passed { color: #1f9d63; font-weight: 600 }
.envdiff .warning { padding: 8px 12px; border-left: 3px solid #e8801a; background: rgba(232, 128, 26, .1) }
.envdiff .spark { color: #2f6fde; font: 11px monospace }
.envdiff .figure { white-space: pre-wrap }
.envdiff dl { display: flex; flex-wrap: wrap; gap: 10px 32px; margin: 6px 0 10px }
.envdiff dd { margin: 0; float: none; width: auto }
.envdiff pre { line-height: 1.15; overflow-x: auto }
.envdiff .lines { overflow: auto }
.envdiff table { border-collapse: collapse; margin: 0 }
.envdiff th, .envdiff td { padding: 5px 10px; border-bottom: 1px solid var(--rule); text-align: left }
.envdiff th { color: var(--muted); font-size: 12.5px; font-weight: 600 }
.envdiff td { white-space: pre-wrap }
.envdiff .number { text-align: right }
.envdiff td.number { white-space: nowrap }
.envdiff td.pictured { white-space: nowrap }
.envdiff .picture { display: inline-flex; align-items: flex-end; gap: 4px; margin-right: 8px; vertical-align: bottom }
.envdiff .picture small { min-width: 4ch; color: var(--muted); font-size: 11px }
.envdiff .picture small:first-child { text-align: right }
.envdiff .picture svg { width: 100px; height: 22px; overflow: visible }
.envdiff .picture svg * { vector-effect: non-scaling-stroke }
.envdiff .picture polyline { fill: none; stroke-width: 1.75 }
.envdiff .picture .axis { stroke: var(--muted); opacity: .45 }
.envdiff :not(td, th).pictured { max-width: 560px; font-weight: 600 }
.envdiff dd.pictured:has(svg) { width: 220px }
.envdiff :not(td).pictured .picture { display: flex; flex-wrap: wrap; justify-content: space-between; margin: 8px 0 0 }
.envdiff :not(td).pictured svg { order: -1; width: 100%; height: 96px }
.envdiff :not(td).pictured small { min-width: 0; font-weight: 400 }
.envdiff td.gap { text-align: center; color: var(--muted) }
"""

PAGE = """
:root { color-scheme: light dark; --page: #f3f5f8; --card: #fff; --ink: #1c2330 }
@media (prefers-color-scheme: dark) { :root { --page: #12151b; --card: #1b2029; --ink: #e3e7ee } }
* { box-sizing: border-box }
body { max-width: 1400px; margin: auto; padding: 28px 20px; background: var(--page); color: var(--ink);
       font: 14px/1.5 system-ui, sans-serif }
h1 { margin: 0 8px 14px; font-size: 24px; letter-spacing: -.02em; overflow-wrap: anywhere }
a { color: #2f6fde }
.placed { display: grid; grid-auto-columns: minmax(48px, 1fr); overflow-x: auto }
.flow { display: flex; flex-wrap: wrap }
.envdiff section { display: flex; flex-direction: column; flex: 1 1 440px; min-width: 0; margin: 8px; overflow: auto;
                   min-height: calc(var(--rows, 0) * 88px - 16px); padding: 16px 20px; background: var(--card);
                   border: 1px solid var(--rule); border-radius: 10px; box-shadow: 0 1px 2px rgba(16, 24, 40, .05) }
.envdiff .scalar, .envdiff .assert { flex-basis: 200px }
.envdiff .scalar:has(.picture) { flex-basis: 320px }
.envdiff .scalar .picture svg { height: 140px }
.envdiff .linechart { flex-basis: 640px }
.envdiff .fit, .envdiff .label, .envdiff .markdown { flex-basis: 100% }
.envdiff .label { justify-content: flex-end; padding: 12px 0 0; background: none; border: 0; box-shadow: none }
.envdiff .label h2 { margin: 0; font-size: 19px }
.envdiff .scalar h2, .envdiff .assert h2 { margin: 0; color: var(--muted); font-size: 13px; font-weight: 500 }
.envdiff .figure { margin: 0; font-size: 20px; font-weight: 600; letter-spacing: -.01em }
.envdiff p.figure { font-size: 28px }
.envdiff .spark { display: none }
.envdiff .lines { flex: 1 1 auto; max-height: max(360px, var(--rows, 0) * 88px - 110px) }
.envdiff .lines table { width: 100% }
.envdiff .lines th { position: sticky; top: 0; background: var(--card) }
.envdiff tbody tr:hover { background: rgba(128, 136, 150, .08) }
.prose { max-width: 90ch }
.prose h1 { margin: 8px 0; font-size: 19px }
code { padding: 1px 4px; border-radius: 4px; background: rgba(128, 136, 150, .14) }
.fits { margin-top: 12px }
.fits summary { margin: 8px; font-size: 15px; font-weight: 600; cursor: pointer }
.fits summary .note { margin-left: 6px }
.envdiff .fit .lines table { width: auto; min-width: min(420px, 100%) }
.curves { display: flex; flex-wrap: wrap; gap: 0 24px }
.curves > div { flex: 1 1 320px; max-width: 560px; margin-top: 12px }
.envdiff section, .curves > div { container-type: inline-size }
.chart { position: relative; flex: 1; min-height: clamp(300px, 56cqw, 460px) }
.curves .chart { min-height: 220px }
.chart .modebar { top: -26px !important }
.envdiff header { display: flex; flex-wrap: wrap; align-items: baseline; gap: 0 10px }
.key { margin-bottom: 8px; padding: 1px 8px; border-radius: 6px; font-size: 12.5px; background: #2f6fde1f }
.sliced { display: flex; flex-direction: column; flex: 1 }
nav { position: sticky; top: 0; z-index: 2000; display: flex; flex-wrap: wrap; gap: 8px 32px; padding: 8px;
      background: var(--page) }
.selector { display: flex; flex-wrap: wrap; align-items: center; gap: 6px; font-weight: 600 }
.selector input, .selector button { padding: 5px 12px; font: inherit; color: inherit; background: var(--card);
                                    border: 1px solid var(--rule); border-radius: 8px }
.selector input { width: min(280px, 50vw); margin-left: 6px; font-weight: 400 }
.selector button { cursor: pointer }
.chart > div { position: absolute; inset: 0 }
@media (max-width: 720px) { .placed { display: block } }
@media print { nav { position: static } section { break-inside: avoid } .envdiff .lines { max-height: none } }
"""
