fullwarp_folder(USES measure)

set(chart_library /dev/null)
if(FULLWARP_CHART_JS)
  set(chart_library ${FULLWARP_CHART_JS})
endif()
fullwarp_embed(${target} fullwarp::report::assets::style assets/report.css)
fullwarp_embed(${target} fullwarp::report::assets::chart_script assets/charts.js)
fullwarp_embed(${target} fullwarp::report::assets::chart_library ${chart_library})
