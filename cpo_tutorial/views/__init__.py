"""The chapters' figures and tables. Only ``views.widgets`` is a stable interface."""

from cpo_tutorial.views.board import leaderboard
from cpo_tutorial.views.charts import curves, differences, lines, reliability_diagram
from cpo_tutorial.views.pictures import concept_bars, gallery
from cpo_tutorial.views.plotly_sliders import Slider, sliders
from cpo_tutorial.views.tables import beside_paper, paper_table, summary, table
