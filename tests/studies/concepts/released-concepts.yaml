format_version: 1
origin: templates over the training quantiles
lookback:
- name: past_sales_ends_high
  definition: sales ends high.
  rule: last(sales) > 56.3
subwindow:
- name: friday
  definition: The sub-window starts on a Friday.
  rule: weekday == 4
- name: price_high
  definition: price is high on average.
  rule: mean(price) > 5.27
- name: price_low
  definition: price is low on average.
  rule: mean(price) < 4.38
global:
- name: overall_price_high
  definition: price is high on average.
  rule: mean(price) > 5.17
