import { render } from "preact";
import { App } from "./shell/App";
import "./styles/base.css";
import "./styles/controls.css";
import "./styles/cells.css";
import "./styles/objects.css";
import "./styles/results.css";
import "./styles/trial.css";

render(<App />, document.body.appendChild(document.createElement("div")));
