const dateMethods = { format: (date, format) => date.toFormat(format) }, isDateText = () => false;
