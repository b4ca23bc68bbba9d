format_version: 1
origin: written for the tests
lookback:
  - name: sold_well
    definition: Sales were high.
    rule: mean(sales) > 51
subwindow:
  - name: dear
    definition: The price is high.
    rule: mean(price) > 5.3
  - name: no
    rule: 0 < shift(price) < 9 and not hour == 3
global:
  - name: gusty
    definition: The wind peaks above 5 m/s.
    rule: max("wind (m/s)") > 5
