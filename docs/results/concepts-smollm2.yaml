format_version: 1
origin: model-proposed, by SmolLM2-135M-Instruct
lookback:
- name: mean
  definition: Mean PM2.5 from concepts that a person can read
  rule: mean(PM2.5) > 75
- name: mean_2
  definition: Mean PM2.5 from concepts that a person can read
  rule: mean(PM2.5) > 126
- name: mean_3
  definition: mean of the last 99 steps before the forecast
  rule: mean(PM10) > 110
- name: mean_4
  definition: mean of the last 99 steps before the forecast
  rule: mean(PM10) > 170
- name: mean_5
  definition: SO2 in the 96 steps before the forecast is predicted to be 13 PM2.5
  rule: mean(SO2) > 13
- name: mean_6
  definition: SO2 in the 96 steps before the forecast is predicted to be 38 PM2.5
  rule: mean(SO2) > 38
- name: mean_7
  definition: mean of the first half minus that of the first
  rule: mean(NO2) > 59
- name: mean_8
  definition: mean of the second half minus that of the first
  rule: mean(NO2) > 80
- name: mean_9
  definition: mean of CO is higher than 1000
  rule: mean(CO) > 1000
- name: mean_10
  definition: mean of CO is higher than 1800
  rule: mean(CO) > 1800
- name: mean_11
  definition: The mean of the values for O3 before the forecast is above 51
  rule: mean(O3) > 51
- name: mean_12
  definition: The mean of the values for O3 before the forecast is above 92
  rule: mean(O3) > 92
- name: mean_13
  definition: The mean of the temperature in the previous step is greater than 16. This indicates that PM2.5 is in
  rule: mean(TEMP) > 16
- name: mean_14
  definition: The mean of the temperature in the previous step is greater than 26. This indicates
  rule: mean(TEMP) > 26
- name: mean_15
  definition: mean of the last 99 steps before the forecast
  rule: mean(PRES) > 1010
- name: mean_16
  definition: mean of the last 99 steps before the forecast
  rule: mean(PRES) > 1021
- name: mean_17
  definition: mean of DEWP values
  rule: mean(DEWP) > 6
- name: mean_18
  definition: mean of DEWP values
  rule: mean(DEWP) > 19
- name: mean_19
  definition: Mean of the first half minus the first half minus the last half, and the difference between the mean
  rule: mean(RAIN) > 0
- name: max
  definition: Highest value of the mean of the first half minus the first half minus the last half, and the mean
  rule: max(RAIN) > 0
- name: mean_mean_mean
  definition: mean of the mean of the first half minus that of the first half
  rule: mean(WSPM) > 1.5
- name: max_max_max_mean
  definition: maximum of the maximum of the mean of the first half minus that of the first half
  rule: max(WSPM) > 4.5
- name: morning
  definition: morning, weekday, month, year
  rule: weekday == 0
- name: afternoon
  definition: afternoon, weekday, month, year
  rule: weekday == 1
subwindow:
- name: mean_20
  definition: mean of the mean of PM10 in the next 2 steps of the horizon
  rule: mean(PM10) > 90
- name: mean_21
  definition: mean of the mean of PM10 in the next 2 steps of the horizon
  rule: mean(PM10) > 200
- name: mean_22
  definition: mean of the mean of PM10 in the next 2 steps of the horizon
  rule: mean(PM10) < 40
- name: max_2
  definition: maximum value of PM10 in the next 2 steps of the horizon
  rule: max(PM10) > 100
- name: min
  definition: minimum value of PM10 in the next 2 steps of the horizon
  rule: min(PM10) > 190
- name: mean_23
  definition: mean PM2.5 from a person can read.
  rule: mean(SO2) > 10
- name: mean_24
  definition: mean PM2.5 from a person can read.
  rule: mean(SO2) > 38
- name: mean_25
  definition: mean PM2.5 from a person can read.
  rule: mean(SO2) < 4
- name: max_3
  definition: maximum PM2.5 from a person can read.
  rule: max(SO2) > 11
- name: max_4
  definition: maximum PM2.5 from a person can read.
  rule: max(SO2) < 4
- name: mean_26
  definition: Mean of the second half minus that of the first
  rule: mean(NO2) > 58
- name: max_5
  definition: Maximum of the second half minus that of the first
  rule: max(NO2) > 62
- name: min_2
  definition: Minimum of the second half minus that of the first
  rule: min(NO2) > 53
- name: mean_27
  definition: Mean of the second half minus that of the first
  rule: mean(NO2) < 36
- name: min_3
  definition: Minimum of the second half minus that of the first
  rule: min(NO2) < 31
- name: mean_28
  definition: Mean of CO is greater than 800
  rule: mean(CO) > 800
- name: mean_29
  definition: Mean of CO is greater than 2000
  rule: mean(CO) > 2000
- name: mean_30
  definition: Mean of CO is less than 500
  rule: mean(CO) < 500
- name: mean_31
  definition: mean PM2.5 from 40th percentile
  rule: mean(O3) > 40
- name: mean_32
  definition: mean PM2.5 from 110th percentile
  rule: mean(O3) > 110
- name: mean_33
  definition: mean PM2.5 from 10th percentile
  rule: mean(O3) < 10
- name: max_6
  definition: maximum PM2.5 from 40th percentile
  rule: max(O3) > 40
- name: max_7
  definition: maximum PM2.5 from 120th percentile
  rule: max(O3) > 120
- name: mean_34
  definition: mean of the mean of the last 2 steps of the horizon is higher than 16
  rule: mean(TEMP) > 16
- name: mean_35
  definition: mean of the mean of the last 2 steps of the horizon is higher than 26
  rule: mean(TEMP) > 26
- name: mean_36
  definition: mean of the mean of the last 2 steps of the horizon is lower than 5
  rule: mean(TEMP) < 5
- name: max_8
  definition: max of the mean of the last 2 steps of the horizon is greater than 17
  rule: max(TEMP) > 17
- name: min_4
  definition: min of the mean of the last 2 steps of the horizon is less than 16
  rule: min(TEMP) > 16
- name: mean_37
  definition: mean is above 1010 (PM10)
  rule: mean(PRES) > 1010
- name: mean_38
  definition: mean is above 1022 (SO2)
  rule: mean(PRES) > 1022
- name: mean_39
  definition: mean is below 1002 (TEMP)
  rule: mean(PRES) < 1002
- name: mean_40
  definition: mean PM2.5 from DEWP
  rule: mean(DEWP) > 6
- name: mean_41
  definition: mean PM2.5 from DEWP
  rule: mean(DEWP) > 19
- name: max_9
  definition: maximum PM2.5 from DEWP
  rule: max(DEWP) > 6
- name: min_5
  definition: minimum PM2.5 from DEWP
  rule: min(DEWP) > 19
- name: last
  definition: last PM2.5 from DEWP
  rule: last(DEWP) > 19
- name: mean_42
  definition: Mean is greater than zero in PM2.5, which means that the model is predicting PM2.5 higher than the
  rule: mean(RAIN) > 0
- name: max_10
  definition: Maximum is greater than zero in PM2.5, which means that the model is predicting PM2.5 higher than 0,
  rule: max(RAIN) > 0
- name: min_6
  definition: Minimum is greater than zero in PM2.5, which means that the model is predicting PM2.5 lower than 0
  rule: min(RAIN) > 0
- name: last_2
  definition: Last is greater than zero in PM2.5, which means that the model is predicting PM2.5 higher than 0.
  rule: last(RAIN) > 0
- name: mean_43
  definition: mean of the second half minus that of the first
  rule: mean(WSPM) > 1.4
- name: mean_44
  definition: mean of the second half minus that of the first
  rule: mean(WSPM) > 2.8
- name: mean_45
  definition: mean of the second half minus that of the first
  rule: mean(WSPM) < 0.9
- name: hour
  definition: The last hour of the week is less than 6 hours long, and the next 6 hours are considered to have a 5
  rule: hour < 6
- name: hour_2
  definition: The next 6 hours are considered to have a 5
  rule: hour >= 18
global:
- name: mean_46
  definition: Mean PM2.5 from the last 96 steps of the horizon
  rule: mean(PM10) > 110
- name: max_11
  definition: Max PM2.5 from the last 96 steps of the horizon
  rule: max(PM10) > 270
- name: mean_47
  definition: mean (SO2) is higher than 13 than any other value (mean of the second half minus that of the first)
  rule: mean(SO2) > 13
- name: max_12
  definition: maximum is greater than 43 than any other value (max of the second half minus that of the first)
  rule: max(SO2) > 43
- name: mean_48
  definition: mean (NO2) is above 59
  rule: mean(NO2) > 59
- name: mean_49
  definition: mean (NO2) is above 79
  rule: mean(NO2) > 79
- name: mean_50
  definition: mean(CO) is greater than 1000
  rule: mean(CO) > 1000
- name: mean_51
  definition: mean(CO) is greater than 1800
  rule: mean(CO) > 1800
- name: mean_52
  definition: Mean of the second half minus that of the first
  rule: mean(O3) > 50
- name: mean_53
  definition: Mean of the second half minus that of the first
  rule: mean(O3) > 92
- name: mean_54
  definition: mean of the mean of the temperature
  rule: mean(TEMP) > 16
- name: mean_55
  definition: mean of the mean of the temperature
  rule: mean(TEMP) > 26
- name: mean_56
  definition: Mean of PRES, above 1010
  rule: mean(PRES) > 1010
- name: max_13
  definition: Highest value of PRES, above 1029
  rule: max(PRES) > 1029
- name: mean_57
  definition: Mean air quality and weather in Beijing is higher than the average daily air quality and weather in
  rule: mean(DEWP) > 6
- name: mean_58
  definition: Mean air quality and weather in Beijing is above the mean daily air quality and weather in
  rule: mean(DEWP) > 19
- name: mean_59
  definition: Mean of the first half minus the second half is higher than the mean of the first half
  rule: mean(RAIN) > 0
- name: mean_60
  definition: WSPM is a good predictor of PM2.5
  rule: mean(WSPM) > 1.5
- name: mean_61
  definition: WSPM is a poor predictor of PM2.5
  rule: mean(WSPM) < 1.3
- name: monthwise
  definition: seasonally and monthly weather data are used to predict PM2.5, which is a measure of air quality and
  rule: season == 0
- name: monthwise_2
  definition: seasonally and monthly weather data are used to predict PM2.5, which is a measure of air quality and
  rule: season == 1
